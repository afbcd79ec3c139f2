// The values that a Binding gives to expressions of sizes and attributes.
#include <algorithm>
#include <array>
#include <bit>

#include "runtime/shapes/binding.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::internal {

bool Binding::can_evaluate(NodeId id) const {
  const Node& node = variant_.nodes[id];
  for (AxisSet rest = node.over; rest != 0; rest &= rest - 1) {
    if (!axes_[__builtin_ctzll(rest)].bound) return false;
  }
  return std::all_of(node.args.begin(), node.args.end(),
                     [&](NodeId arg) { return can_evaluate(arg); });
}

Sym Binding::extent_of_one(const Node& node) const {
  Placement placed;
  place_term({.axes = members(node.over)}, placed);
  const int asked = node.as<ir::DimensionExtent>().dim;
  const int64_t dim = asked < 0 ? std::ssize(placed) + asked : asked;
  return dim >= 0 && dim < std::ssize(placed) ? extent(placed[dim][0]) : 1;
}

bool Binding::reads_value(NodeId id) const {
  const Node& node = variant_.nodes[id];
  if (node.is<ir::Attribute>())
    return holds_values(op_.parameters[node.as<ir::Attribute>().parameter]);
  return std::any_of(node.args.begin(), node.args.end(),
                     [&](NodeId arg) { return reads_value(arg); });
}

Sym Binding::evaluate_trait(const ir::Trait& trait) const {
  using Of = ir::Trait::Of;
  DType dtype = dtype_;
  if (trait.parameter != kNone) {
    const ArgumentOf<TensorSpec>& argument = arguments_[trait.parameter];
    const bool is_tensor = !argument.tensors.empty();
    if (trait.of == Of::Length) return is_tensor || argument.dtype ? 1 : argument.numbers.size();
    if (trait.of == Of::Rank) return is_tensor ? argument.tensors[0].shape.size() : 0;
    if (is_tensor) dtype = argument.tensors[0].dtype;
  }
  switch (trait.of) {
    case Of::Category:
      return category(dtype);
    case Of::Bits:
      return 8 * element_size(dtype);
    case Of::IsUnsigned:
      return dtype == DType::U8 ? 1 : 0;
    case Of::Epsilon:
      return dtype == DType::F64 ? 0x1p-52 : 0x1p-23;
    default:
      return static_cast<int>(dtype);
  }
}

Sym Binding::evaluate_leaf(const Node& node) const {
  if (node.is<ir::Trait>()) return evaluate_trait(node.as<ir::Trait>());
  if (node.is<ir::DimensionExtent>()) return extent_of_one(node);
  if (node.is<ir::Extent, ir::Rank>()) {
    Sym size = 1;
    size_t rank = 0;
    for (AxisSet rest = node.over; rest != 0; rest &= rest - 1) {
      const int axis = std::countr_zero(rest);
      rank += axes_[axis].extents.size();
      for (const Sym& extent : axes_[axis].extents) size = apply(Primitive::Mul, size, extent);
    }
    return node.is<ir::Extent>() ? size : Sym(rank);
  }
  if (!node.is<ir::Attribute>()) {
    const double number = node.is<ir::Constant>() ? node.as<ir::Constant>().number : 0;
    return node.type == ValueType::Real ? Sym(number) : Sym(static_cast<int64_t>(number));
  }
  const auto [parameter, entry] = node.as<ir::Attribute>();
  const std::vector<Sym>& values = arguments_[parameter].numbers;
  if (values.empty())
    return op_.parameters[parameter].kind == ParameterKind::Tensor ? Sym::unknown() : 0;
  if (op_.parameters[parameter].list) return values[entry_];
  if (entry == ir::Attribute::kLastEntry) return values.back();
  return static_cast<size_t>(entry) < values.size() ? values[entry] : 0;
}

Sym Binding::evaluate(NodeId id) const {
  depends_on_values_ = depends_on_values_ || reads_value(id);
  return scalar(id);
}

Sym Binding::scalar(NodeId id, std::span<const int64_t> block_starts) const {
  const Node& node = variant_.nodes[id];
  if (node.is<ir::BlockStart>())
    return block_starts.empty() ? 0 : block_starts[std::countr_zero(node.over)];
  if (!node.is<ir::Map>()) return evaluate_leaf(node);
  std::array<Sym, 3> args;
  for (size_t i = 0; i < node.args.size(); ++i) {
    args.at(i) = scalar(node.args[i], block_starts);
    // The other arm may be undefined, or just long.
    if (node.primitive() == Primitive::Select && args[0].is_constant()) {
      return scalar(node.args[args[0].integer() != 0 ? 1 : 2], block_starts);
    }
  }
  if (node.primitive() == Primitive::Function) {
    const MathFunction& function = math_function(node);
    const Sym& last = args.at(node.args.size() - 1);
    if (args[0].is_constant() && last.is_constant()) {
      return function.exact(args[0].real(), last.real());
    }
    return function_call(function.op(), std::span(args.data(), node.args.size()));
  }
  return apply(node.primitive(), node.type, std::span(args.data(), node.args.size()));
}

}  // namespace halograd::internal
