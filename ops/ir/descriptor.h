// Everything the runtime knows about an op. Generators write it; a pack stores it as bytes, so
// any change to these structs but a field or an enumerator at the end is a new HG_PACK_FORMAT.
#pragma once

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

#include "ops/ir/signature.h"
#include "ops/ir/steps.h"

namespace halograd::internal {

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
  Steps check, forward, vjp, jvp;
  IntegerResult integer_result = IntegerResult::Same;
  std::vector<Requirement> aten_requirements;  ///< These count only where the op serves ATen.
  std::vector<Residual> residuals;

  auto fields() {
    return std::tie(selection, axes, nodes, slots, requirements, index_checks, calls, rules, check,
                    forward, vjp, jvp, integer_result, aten_requirements, residuals);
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

/// As dsl::Strides.
enum class Strides : uint8_t {
  AsDefined,
  RowMajor,
  ChannelsLast,
  Elementwise,
  ElementwiseReversed,
  LikeFirst,
  LikeSecond,
  Image,
  Convolution,
  Padded,
  Stacked,
  Indexed,
  Unstated,
};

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
  Strides aten_strides = Strides::Unstated;

  auto fields() {
    return std::tie(name, parameters, selectors, variants, integers, floats, promotes, arithmetics,
                    vjp, jvp, serves, is_rule_op, aten_strides);
  }
};

/// Whether the parameter is a tensor for which a number may stand.
inline bool takes_number(const OpDescriptor& op, size_t parameter) {
  const std::vector<Slot>& slots = op.variants[0].slots;
  const auto input = std::ranges::find(slots, static_cast<int>(parameter), &Slot::parameter);
  return input != slots.end() && !op.parameters[parameter].list && input->role == Role::Input &&
         input->type == ValueType::Real && (input->broadcasts || input->shape.empty());
}

/// Whether a Tensor parameter is read as a number.
inline bool is_item(const OpDescriptor& op, int parameter) {
  const std::vector<Slot>& slots = op.variants[0].slots;
  return op.parameters[parameter].kind == ParameterKind::Tensor &&
         std::none_of(slots.begin(), slots.end(),
                      [&](const Slot& s) { return s.parameter == parameter; });
}

}  // namespace halograd::internal
