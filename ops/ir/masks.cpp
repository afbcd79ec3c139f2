#include "ops/ir/masks.h"

namespace halograd::internal {
namespace {

using P = Primitive;

bool vanishes_outside(const Graph& graph, NodeId value, NodeId condition) {
  const Node node = graph[value];
  const Node mask = graph[condition];
  if (is_map(node, P::Select)) {
    const bool is_opposite = is_map(mask, P::Not) && mask.args[0] == node.args[0];
    return is_opposite ? is_nothing(graph[node.args[1]])
                       : node.args[0] == condition && is_nothing(graph[node.args[2]]);
  }
  return node.is<ir::Gather>() && mask.is<ir::Gather>() && gather_fill(node) != kNone &&
         is_nothing(graph[gather_fill(node)]) && indices_of(node) == indices_of(mask) &&
         vanishes_outside(graph, node.args[0], mask.args[0]);
}

}  // namespace

NodeId masked(Graph& graph, NodeId condition, NodeId value) {
  if (vanishes_outside(graph, value, condition)) return value;
  const Node mask = graph[condition];
  return is_map(mask, P::Not) ? graph.map(P::Select, {mask.args[0], graph.zero(), value})
                              : graph.map(P::Select, {condition, value, graph.zero()});
}

NodeId anywhere(Graph& graph, NodeId condition, AxisSet axes) {
  const AxisSet others = graph[condition].axes & ~axes;
  if (others == 0) return condition;
  const NodeId count = graph.sum(graph.cast(condition, ValueType::Real), others);
  return graph.map(P::Less, {graph.constant(0), count});
}

NodeId all_inside(Graph& graph, const std::map<int, NodeId>& indices) {
  NodeId inside = graph.constant(1, ValueType::Boolean);
  for (const auto& [axis, index] : indices) {
    const NodeId within =
        graph.map(P::And, {graph.map(P::LessEqual, {graph.constant(0, ValueType::Integer), index}),
                           graph.map(P::Less, {index, graph.extent(axis_bit(axis))})});
    inside = graph.map(P::And, {inside, within});
  }
  return inside;
}

NodeId clamped(Graph& graph, NodeId index, int axis) {
  const NodeId last =
      graph.map(P::Sub, {graph.extent(axis_bit(axis)), graph.constant(1, ValueType::Integer)});
  return graph.map(P::Max,
                   {graph.map(P::Min, {index, last}), graph.constant(0, ValueType::Integer)});
}

bool is_outer_product(const Graph& graph, NodeId id) {
  const Node node = graph[id];
  return is_map(node, P::Mul) && graph[node.args[0]].axes != node.axes &&
         graph[node.args[1]].axes != node.axes;
}

NodeId masked_product(const Graph& graph, NodeId sum) {
  const Node node = graph[sum];
  if (!node.is<ir::Reduce>() || node.primitive() != P::Add || node.type != ValueType::Real)
    return kNone;
  const Node term = graph[node.args[0]];
  if (!is_map(term, P::Select)) return kNone;
  const size_t kept = is_nothing(graph[term.args[2]]) ? 1 : 2;
  const NodeId product = term.args[kept];
  if (!is_nothing(graph[term.args[3 - kept]]) || !is_outer_product(graph, product)) return kNone;
  const AxisSet a = graph[graph[product].args[0]].axes;
  const AxisSet b = graph[graph[product].args[1]].axes;
  const AxisSet mask = graph[term.args[0]].axes;
  return is_subset(node.over, a & b) && (is_subset(mask, a) || is_subset(mask, b)) ? product
                                                                                   : kNone;
}

MaskedSum split_masked_sum(Graph& graph, NodeId sum) {
  const NodeId product = masked_product(graph, sum);
  const Node term = graph[graph[sum].args[0]];
  const NodeId mask = term.args[1] == product ? term.args[0] : graph.map(P::Not, {term.args[0]});
  const std::vector<NodeId> factors = graph[product].args;
  // Masking a gather would have it stored whole.
  const auto cost = [&](NodeId factor) {
    if (vanishes_outside(graph, factor, mask)) return 0;
    if (!is_subset(graph[mask].axes, graph[factor].axes)) return 3;
    return graph[factor].is<ir::Gather>() ? 2 : 1;
  };
  const size_t first = cost(factors[0]) <= cost(factors[1]) ? 0 : 1;
  return {mask, masked(graph, mask, factors[first]), factors[1 - first]};
}

}  // namespace halograd::internal
