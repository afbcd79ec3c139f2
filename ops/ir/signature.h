// An op's arguments, shapes and requirements. See descriptor.h before changing a struct.
#pragma once

#include <string>

#include "ops/ir/node.h"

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
  /// Where strides are known in advance: axes that differ in this number never share a loop.
  int stretch = kNone;

  auto fields() {
    return std::tie(name, min_rank, max_rank, extent, sized_by, rank_of, whole, picked_by, picked,
                    pickers, inserted, rank_is_limit, stretch);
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

/// What the checks and the tuner draw for a tensor.
struct Samples {
  double low = -2;
  double high = 2;
  NodeId index_limit = kNone;  ///< If set, they are indices in [0, limit).

  auto fields() { return std::tie(low, high, index_limit); }
};

/// Whether an input must be i8 or u8.
enum class Bytes : uint8_t { No, Signed, Unsigned };

/// A call of scatter_over(), whose graph looks up each element's last writer.
struct Overwrite {
  NodeId base = kNone;
  NodeId terms = kNone;
  NodeId last_writer = kNone;  ///< A Scatter with the call's indices.

  auto fields() { return std::tie(base, terms, last_writer); }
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
  Samples samples;
  /// If set, the same value in a form that may be differentiated node by node: it keeps tangent
  /// rules, and the arm that a select does not take adds nothing.
  NodeId restated = kNone;
  Bytes bytes = Bytes::No;
  Overwrite overwrite;     ///< If `value` is one.
  bool is_frozen = false;  ///< An input that has the same values in every run of its program.

  auto fields() {
    return std::tie(name, role, type, shape, parameter, origin, layout_like, dtype_like,
                    joined_along, value, present, fill, broadcasts, differentiable, may_be_wider,
                    converts, may_be_int32, may_be_bytes, samples, restated, bytes, overwrite,
                    is_frozen);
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

}  // namespace halograd::internal
