#include "runtime/program/block_choice.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace halograd::internal {
namespace {

/// A reverse pass holds some dozens of values of a block's size.
constexpr int64_t kLeastBlock = 1 << 19;
/// Each block adds to whole gradients, so blocks grow with the tensors.
constexpr int64_t kBlocksInATensor = 8;

/// The maximum of the blocks' maxima would share a gradient unequally among ties.
bool can_join_blocks(const Node& node, int axis) {
  if (contains(node.axes, axis)) return is_local(node, axis);
  if (node.is<ir::Reduce>()) return node.primitive() == Primitive::Add;
  return node.is<ir::Adjoint>() || (node.is<ir::Scatter>() && node.primitive() == Primitive::Add);
}

}  // namespace

bool is_matrix_product(const Variant& variant, const Node& node) {
  if (!node.is<ir::Reduce>() || node.primitive() != Primitive::Add || node.type != ValueType::Real)
    return false;
  const Node& product = variant.nodes[node.args[0]];
  if (!product.is<ir::Map>() || product.primitive() != Primitive::Mul) return false;
  const AxisSet a = variant.nodes[product.args[0]].axes;
  const AxisSet b = variant.nodes[product.args[1]].axes;
  return is_subset(node.over, a & b) && !is_subset(a, b) && !is_subset(b, a);
}

bool is_local(const Node& node, int axis) {
  if (node.is<ir::Sorted>() && node.as<ir::Sorted>().result_axis == axis) return false;
  return contains(node.axes & ~node.over, axis) && !node.is<ir::Load, ir::Coordinate, ir::RuleOp>();
}

BlockChoice::BlockChoice(const Variant& variant, const Binding& entry, const Dimensions& dims)
    : variant_(variant), entry_(entry), dims_(dims) {
  for (const Slot& slot : variant.slots) {
    if (entry.input(slot) != nullptr || slot.role == Role::Output)
      largest_tensor_ = std::max(largest_tensor_, size(slot.axes()));
  }
  block_elements_ = std::max(kLeastBlock, largest_tensor_ / kBlocksInATensor);
}

std::vector<NodeId> BlockChoice::operands(NodeId id) const {
  const Node& node = variant_.nodes[id];
  if (node.uniform) return {};
  return is_matrix_product(variant_, node) ? variant_.nodes[node.args[0]].args : node.args;
}

int64_t BlockChoice::size(AxisSet axes) const {
  const Sym count = dims_.size(axes);
  return count.is_constant() ? count.integer() : 0;
}

bool BlockChoice::is_large(NodeId id) const {
  return size(variant_.nodes[id].axes) > std::max(largest_tensor_, 2 * kLeastBlock);
}

bool BlockChoice::needs_large(NodeId id) const {
  std::set<NodeId> pending{id};
  while (!pending.empty()) {
    const NodeId latest = pending.extract(std::prev(pending.end())).value();
    if (is_large(latest)) return true;
    for (const NodeId operand : operands(latest)) pending.insert(operand);
  }
  return false;
}

BlockChoice::Reach BlockChoice::reach(NodeId root, int axis) const {
  Reach found;
  const std::vector<NodeId> first = operands(root);
  std::set<NodeId> pending(first.begin(), first.end());
  while (!pending.empty()) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    if (is_local(variant_.nodes[id], axis)) {
      found.largest = std::max(found.largest, size(variant_.nodes[id].axes));
      for (const NodeId operand : operands(id)) pending.insert(operand);
    } else if (is_large(id)) {
      ++found.stored_whole;
    } else if (needs_large(id)) {
      ++found.passes_before;
    }
  }
  return found;
}

std::optional<BlockChoice::Cut> BlockChoice::cut_for(NodeId id) const {
  const Node& node = variant_.nodes[id];
  if (node.is<ir::Map>()) return {};
  AxisSet candidates = 0;
  for (const NodeId operand : operands(id)) {
    if (is_large(operand)) candidates |= variant_.nodes[operand].axes;
  }
  if (candidates == 0 || is_large(id)) return {};

  std::optional<Cut> best;
  std::tuple<int, int64_t, int, int64_t> least_cost;
  for (const int axis : members(candidates)) {
    if (!can_join_blocks(node, axis)) continue;
    const Reach reached = reach(id, axis);
    for (int index = 0; index < std::ssize(entry_.extents(axis)); ++index) {
      const int64_t extent = entry_.extent({axis, index}).integer();
      const int64_t slice = reached.largest / extent;
      const int64_t length = std::max<int64_t>(1, block_elements_ / std::max<int64_t>(1, slice));
      const int64_t excess = slice / (2 * block_elements_);
      const std::tuple cost(reached.stored_whole, excess, reached.passes_before, -extent);
      if (length >= extent || (best && cost >= least_cost)) continue;
      best = Cut{{axis, index}, length};
      least_cost = cost;
    }
  }
  return best;
}

}  // namespace halograd::internal
