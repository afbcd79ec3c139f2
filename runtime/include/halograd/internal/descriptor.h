// Everything the runtime knows about an op. Generators write it; a pack stores it as bytes, so
// any change to these structs but a field or an enumerator at the end is a new HG_PACK_FORMAT.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "halograd/internal/node.h"

namespace halograd::internal {

enum class ParameterKind : uint8_t { Tensor, Integer, Integers, Real, Flag, DType };

/// One argument of the op, in ATen's order.
struct Parameter {
  std::string name;
  ParameterKind kind = ParameterKind::Tensor;
  bool list = false;  ///< A list of tensors. The definition then describes one entry.
  bool optional = false;
  bool has_default = false;
  std::vector<double> default_value;
  std::vector<std::vector<double>> examples;  ///< What the generated checks pass.
  std::vector<std::string> words;             ///< The names of a selector's values, if any.
  bool promotes = false;                      ///< The number's kind counts in type promotion.
  bool truncates = false;                     ///< It may have a fraction beside integer tensors.
  bool seed = false;                          ///< Front ends draw it from their generator.

  auto fields() {
    return std::tie(name, kind, list, optional, has_default, default_value, examples, words,
                    promotes, truncates, seed);
  }
};

/// One dimension, or a run of them.
struct AxisInfo {
  std::string name;
  int min_rank = 1;
  int max_rank = 1;
  NodeId extent = kNone;  ///< Set if computed rather than read off an input.
  int sized_by = kNone;   ///< The parameter that lists this run's extents.
  int rank_of = kNone;    ///< The axis whose rank this one shares.
  int whole = kNone;      ///< The run from which `picked_by` takes this axis's dimensions.
  int picked_by = kNone;
  int picked = kNone;  ///< The axis that takes dimensions out of this run.
  /// If not 0: dimension i is picked if parameter `picked_by` + i is given, for i below this.
  int pickers = 0;
  bool inserted = false;  ///< `picked_by` tells where this axis goes into the run, with size 1.
  bool rank_is_limit = false;  ///< More than `max_rank` dimensions are valid, but unsupported.

  auto fields() {
    return std::tie(name, min_rank, max_rank, extent, sized_by, rank_of, whole, picked_by, picked,
                    pickers, inserted, rank_is_limit);
  }
};

/// A stretch of a tensor's shape.
struct Term {
  enum class Kind : uint8_t {
    Axes,     ///< One axis, or the two halves of a split run in their original order.
    Product,  ///< Dimensions made of several axes, outermost first. Runs line up at their ends.
    /// A split run and another axis, which stands where the picked dimensions did, or in front if
    /// they lay apart.
    Replaced,
    Ones,  ///< The dimensions of an axis that was reduced, each of size 1.
  };
  Kind kind = Kind::Axes;
  std::vector<int> axes;
  NodeId keep_dims = kNone;  ///< If true, a split run's missing half stays with size 1.

  auto fields() { return std::tie(kind, axes, keep_dims); }
};

enum class Role : uint8_t {
  Input,
  State,  ///< An input that the op updates.
  Output,
  NewState,
  Cotangent,
  Gradient,
  Tangent,  ///< Of an input; or, of such a tangent, a flag that tells whether it was passed.
  OutputTangent,
  Temporary,
};

/// A tensor that kernels read or write.
struct Slot {
  std::string name;
  Role role = Role::Input;
  ValueType type = ValueType::Real;
  std::vector<Term> shape;
  int parameter = kNone;
  int origin = kNone;       ///< The slot of which this is a derivative or the new state.
  int layout_like = kNone;  ///< The slot whose dimension order a new tensor takes.
  int dtype_like = kNone;   ///< The parameter whose dtype an output takes, if it is given.
  int joined_along = kNone;
  NodeId value = kNone;    ///< What a written slot holds.
  NodeId present = kNone;  ///< An output exists only if this is true.
  double fill = 0;         ///< The value of an absent optional input.
  bool broadcasts = false;
  bool differentiable = false;
  bool may_be_wider = false;  ///< May be f32 beside 16-bit inputs.
  bool converts = false;      ///< May have any dtype, and has no say in that of the call.
  bool may_be_int32 = false;
  bool may_be_bytes = false;
  double low = -2;  ///< With `high`, the domain from which checks draw.
  double high = 2;
  NodeId index_limit = kNone;  ///< Checks draw an index tensor from [0, limit).
  /// If set, the same value in a form that may be differentiated node by node: it keeps tangent
  /// rules, and the arm that a select does not take adds nothing.
  NodeId restated = kNone;

  auto fields() {
    return std::tie(name, role, type, shape, parameter, origin, layout_like, dtype_like,
                    joined_along, value, present, fill, broadcasts, differentiable, may_be_wider,
                    converts, may_be_int32, may_be_bytes, low, high, index_limit, restated);
  }

  [[nodiscard]] NodeId differentiable_value() const { return restated == kNone ? value : restated; }

  [[nodiscard]] AxisSet axes() const {
    AxisSet set = 0;
    for (const Term& term : shape) {
      if (term.kind == Term::Kind::Ones) continue;
      for (const int axis : term.axes) set |= axis_bit(axis);
    }
    return set;
  }
};

/// A condition on sizes and attributes. Each "{}" in the message shows the next of `values`.
struct Requirement {
  NodeId condition = kNone;
  std::string argument;
  std::string message;
  std::vector<NodeId> values;
  bool is_limit = false;  ///< What it refuses is valid, but beyond the op.
  bool is_range = false;  ///< What it refuses is an index that is out of range.

  auto fields() { return std::tie(condition, argument, message, values, is_limit, is_range); }
};

/// An index read from a tensor, or another condition on values. It is checked before any write.
struct IndexCheck {
  /// Receives -2i - 1 for an index i that is too low, 2i + 2 for one too high, and else 0 or less.
  int slot = kNone;
  NodeId limit = kNone;  ///< kNone for another condition, whose slot is positive if it fails.
  std::string argument;
  std::string message;  ///< For another condition.
  NodeId when = kNone;  ///< The check is skipped if this is false.
  bool wraps = false;   ///< Negative indices count from the end.

  auto fields() { return std::tie(slot, limit, argument, message, when, wraps); }
};

/// A kernel's loop. The planner merges the dimensions of `axes` into the loops that name them.
struct Loop {
  AxisSet axes = 0;
  bool ordered = false;  ///< Its coordinate is used, so dimensions merge in row-major order only.

  auto fields() { return std::tie(axes, ordered); }
};

/// A device's kernels take any stride. There this only tells which is fast.
enum class InnerStride : uint8_t {
  Any,
  Unit,
  UnitOrSplat,  ///< 1, or 0 with each value repeated kSplatLength times in memory.
};
constexpr int kSplatLength = 64;
/// The kernels that transpose need this many elements along both dimensions.
constexpr int kTransposedSide = 16;

struct Buffer {
  int slot = kNone;
  std::vector<AxisSet> dims;  ///< For each dimension, the loops that it spans.
  InnerStride inner_stride = InnerStride::Any;
  bool written = false;
  bool takes_16_bits = false;  ///< The f32 kernel converts f16 and bf16 itself.

  auto fields() { return std::tie(slot, dims, inner_stride, written, takes_16_bits); }
};

/// The types that kernels compute in.
enum class Arithmetic : uint8_t { F32, F64, I64 };
constexpr int kArithmetics = 3;

/// The kernel reaches `axis` through the loop of another, `step` positions at a time.
struct Twin {
  int axis = kNone;
  int looped = kNone;
  NodeId step = kNone;

  auto fields() { return std::tie(axis, looped, step); }
};

/// What a kernel returns if it met a value that is not finite, and only a plain form may go on.
constexpr int kDeclined = 1;

/// One way to run a step. Its arguments: a context, each loop's extent, `scalars`, `buffers`.
struct Kernel {
  std::string pattern;
  std::vector<Loop> loops;  ///< Innermost first.
  std::vector<NodeId> scalars;
  std::vector<Buffer> buffers;  ///< Those that are read come first.
  int lead = 0;                 ///< The buffer whose strides order the dimensions.
  bool in_place = false;        ///< An output may be the very memory of an input.
  std::vector<int> entries = std::vector<int>(kArithmetics, kNone);
  /// Makes the form a route: it is valid only if this holds, and then goes before the plain forms.
  NodeId when = kNone;
  bool may_decline = false;
  std::vector<Twin> twins;

  auto fields() {
    return std::tie(pattern, loops, scalars, buffers, lead, in_place, entries, when, may_decline,
                    twins);
  }
};

/// Terms whose position along the axis `column` is beyond that along `row` add nothing to a result.
struct Triangle {
  int row = kNone;
  int column = kNone;
  NodeId when = kNone;  ///< Always, if kNone.

  auto fields() { return std::tie(row, column, when); }
};

/// Computes some slots. The planner picks the form that fits the tensors' strides.
struct Step {
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<Kernel> forms;  ///< Empty if the step only copies or sorts what it reads.
  NodeId sorts = kNone;       ///< A Sorted node.
  /// The program runs on one block of these axes at a time, so that its temporaries stay small.
  AxisSet blocked = 0;
  /// An axis along which all forms may run in pieces, so that their copies stay in cache.
  int pieces = kNone;
  Triangle triangle;  ///< Of a blocked program.
  /// A masked contraction multiplies its masked terms by zero, which gives NaN beside an infinity.
  /// These forms then compute each NaN of the result again, without those terms.
  std::vector<Kernel> repair;
  /// If there are any, their one result is NaN whenever the repair is needed.
  std::vector<Kernel> alarm;

  auto fields() {
    return std::tie(reads, writes, forms, sorts, blocked, pieces, triangle, repair, alarm);
  }
};
using Program = std::vector<Step>;

/// An argument or a result inside a composite rule.
struct RuleValue {
  enum class Kind : uint8_t { None, Parameter, Slot, Result, Numbers };
  Kind kind = Kind::None;
  int index = kNone;  ///< Of the parameter, slot or call.
  int output = 0;
  bool transposed = false;
  std::vector<NodeId> numbers;
  NodeId length = kNone;  ///< How many of `numbers` count; all if kNone.

  auto fields() { return std::tie(kind, index, output, transposed, numbers, length); }
};

struct RuleCall {
  std::string op;
  std::vector<RuleValue> args;

  auto fields() { return std::tie(op, args); }
};

/// States an output or a gradient in other registered ops.
struct Rule {
  int slot = kNone;
  RuleValue value;

  auto fields() { return std::tie(slot, value); }
};

/// How the result's dtype follows from that of the inputs.
enum class IntegerResult : uint8_t { Same, Int64, Float32 };

/// The op for one choice of its selector parameters.
struct Variant {
  std::vector<int> selection;  ///< The value of each of the op's `selectors`.
  std::vector<AxisInfo> axes;
  std::vector<Node> nodes;
  std::vector<Slot> slots;
  std::vector<Requirement> requirements;
  std::vector<IndexCheck> index_checks;
  std::vector<RuleCall> calls;
  std::vector<Rule> rules;
  Program check, forward, vjp, jvp;
  IntegerResult integer_result = IntegerResult::Same;

  auto fields() {
    return std::tie(selection, axes, nodes, slots, requirements, index_checks, calls, rules, check,
                    forward, vjp, jvp, integer_result);
  }

  [[nodiscard]] std::vector<int> slots_of(Role role) const {
    std::vector<int> found;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot].role == role) found.push_back(static_cast<int>(slot));
    }
    return found;
  }

  /// The slot with `role` that derives from `origin`, or kNone.
  [[nodiscard]] int derived(Role role, int origin) const {
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot].role == role && slots[slot].origin == origin) return static_cast<int>(slot);
    }
    return kNone;
  }
};

/// Where a derivative comes from.
enum class Source : uint8_t { None, Derived, Halide, Explicit, Composite };

/// Which dtypes an op takes beside the floating ones.
enum class Integers : uint8_t { None, Int64, All, AllAndBool };

struct OpDescriptor {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<int> selectors;
  std::vector<Variant> variants;
  Integers integers = Integers::None;
  bool floats = true;
  bool promotes = false;                ///< Inputs may differ in dtype.
  std::vector<Arithmetic> arithmetics;  ///< Those that this build has kernels for.
  Source vjp = Source::None;
  Source jvp = Source::None;
  std::vector<std::string> serves;  ///< ATen's overloads of other names, such as "max.dim".
  /// A value with a tangent rule, as an op that another's higher derivatives call. No list shows
  /// it.
  bool is_rule_op = false;

  auto fields() {
    return std::tie(name, parameters, selectors, variants, integers, floats, promotes, arithmetics,
                    vjp, jvp, serves, is_rule_op);
  }
};

}  // namespace halograd::internal
