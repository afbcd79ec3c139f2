// The values that a Binding gives to expressions of sizes and attributes.
#include <algorithm>
#include <array>
#include <bit>

#include "halograd/internal/math_functions.h"
#include "runtime/core/binding.h"
#include "runtime/core/symbolic.h"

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
  const int64_t dim = node.element < 0 ? std::ssize(placed) + node.element : node.element - 1;
  return dim >= 0 && dim < std::ssize(placed) ? extent(placed[dim][0]) : 1;
}

bool Binding::reads_value(NodeId id) const {
  const Node& node = variant_.nodes[id];
  if (node.kind == NodeKind::Attribute) return holds_values(op_.parameters[node.index]);
  return std::any_of(node.args.begin(), node.args.end(),
                     [&](NodeId arg) { return reads_value(arg); });
}

Sym Binding::evaluate_leaf(const Node& node) const {
  if (node.kind == NodeKind::Epsilon) return dtype_ == DType::F64 ? 0x1p-52 : 0x1p-23;
  if (node.kind == NodeKind::Is16BitFloat) return dtype_ == DType::F16 || dtype_ == DType::BF16;
  if (node.kind == NodeKind::Category)
    return is_floating(dtype_) ? 2 : dtype_ == DType::Bool ? 0 : 1;
  if (node.kind == NodeKind::Extent && node.element != 0) return extent_of_one(node);
  if (node.kind == NodeKind::Extent || node.kind == NodeKind::Rank) {
    Sym size = 1;
    size_t rank = 0;
    for (AxisSet rest = node.over; rest != 0; rest &= rest - 1) {
      const int axis = std::countr_zero(rest);
      rank += axes_[axis].extents.size();
      for (const Sym& extent : axes_[axis].extents) size = apply(Primitive::Mul, size, extent);
    }
    return node.kind == NodeKind::Extent ? size : Sym(rank);
  }
  if (node.kind == NodeKind::Length) {
    const ArgumentOf<TensorSpec>& argument = arguments_[node.index];
    return argument.tensors.empty() ? argument.numbers.size() : 1;
  }
  if (node.kind != NodeKind::Attribute) {
    return node.type == ValueType::Real ? Sym(node.number) : Sym(static_cast<int64_t>(node.number));
  }
  const std::vector<Sym>& values = arguments_[node.index].numbers;
  if (values.empty())
    return op_.parameters[node.index].kind == ParameterKind::Tensor ? Sym::unknown() : 0;
  if (op_.parameters[node.index].list) return values[entry_];
  if (node.element == kSecondOfPair) return values.back();
  return static_cast<size_t>(node.element) < values.size() ? values[node.element] : 0;
}

Sym Binding::evaluate(NodeId id) const {
  depends_on_values_ = depends_on_values_ || reads_value(id);
  return scalar(id);
}

Sym Binding::scalar(NodeId id, std::span<const int64_t> block_starts) const {
  const Node& node = variant_.nodes[id];
  if (node.kind == NodeKind::BlockStart)
    return block_starts.empty() ? 0 : block_starts[std::countr_zero(node.over)];
  if (node.kind != NodeKind::Map) return evaluate_leaf(node);
  std::array<Sym, 3> args;
  for (size_t i = 0; i < node.args.size(); ++i) {
    args.at(i) = scalar(node.args[i], block_starts);
    // The other arm may be undefined, or just long.
    if (node.primitive == Primitive::Select && args[0].is_constant()) {
      return scalar(node.args[args[0].integer() != 0 ? 1 : 2], block_starts);
    }
  }
  if (node.primitive == Primitive::Function) {
    const MathFunction& function = math_function(node);
    const Sym& last = args.at(node.args.size() - 1);
    if (args[0].is_constant() && last.is_constant()) {
      return function.exact(args[0].real(), last.real());
    }
    return opaque(function.name + ("(" + args[0].text()) +
                  (node.args.size() > 1 ? ", " + last.text() : "") + ")");
  }
  return apply(node.primitive, node.type, std::span(args.data(), node.args.size()));
}

}  // namespace halograd::internal
