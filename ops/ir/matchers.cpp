#include "ops/ir/matchers.h"

#include <algorithm>

#include "ops/ir/masks.h"

namespace halograd::internal {

bool is_window_gather(const Graph& graph, NodeId id) {
  const Node node = graph[id];
  if (!node.is<ir::Gather>() || gather_fill(node) == kNone) return false;
  if (!graph[gather_fill(node)].uniform || !is_subset(node.over, graph[node.args[0]].axes)) {
    return false;
  }
  const std::map<int, NodeId> indices = indices_of(node);
  return std::all_of(indices.begin(), indices.end(), [&](const auto& entry) {
    return is_map(graph[entry.second], Primitive::Window);
  });
}

std::optional<Contraction> match_contraction(const Graph& graph, NodeId id) {
  const Node sum = graph[id];
  if (!is_reduce(sum) || sum.primitive() != Primitive::Add || sum.type != ValueType::Real)
    return {};
  const NodeId under_mask = masked_product(graph, id);
  const Node product = graph[under_mask == kNone ? sum.args[0] : under_mask];
  if (!is_map(product, Primitive::Mul)) return {};
  const AxisSet a = graph[product.args[0]].axes;
  const AxisSet b = graph[product.args[1]].axes;
  const Contraction found{id,     product.args[0], product.args[1],  a & ~b,
                          b & ~a, sum.over,        a & b & ~sum.over};
  if (!is_subset(sum.over, a & b) || found.m == 0 || found.n == 0) return {};
  return is_window_gather(graph, found.b) ? found.swapped() : found;
}

}  // namespace halograd::internal
