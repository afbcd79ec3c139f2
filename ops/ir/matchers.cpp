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

std::vector<NodeId> summed_scatters(const Graph& graph, NodeId id) {
  const Node node = graph[id];
  if (node.is<ir::Scatter>()) return {id};
  if (!is_map(node, Primitive::Add)) return {};
  std::vector<NodeId> all = summed_scatters(graph, node.args[0]);
  const std::vector<NodeId> more = all.empty() ? all : summed_scatters(graph, node.args[1]);
  if (more.empty()) return {};
  const Node a = graph[all[0]];
  const Node b = graph[more[0]];
  if (a.primitive() != Primitive::Add || b.primitive() != Primitive::Add || a.axes != b.axes ||
      a.over != b.over)
    return {};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

bool sums_windows(const Graph& graph, NodeId id) {
  const Node sum = graph[id];
  return is_reduce(sum) && graph.any_of(id, [&](const Node& node) {
    return is_map(node, Primitive::Window) && (graph[node.args[1]].axes & sum.over) != 0;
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
