#include "ops/ir/recurrences.h"

namespace halograd::internal {
namespace {

/// Its arguments are the n initial zeros, the n terms, and the factors row by row.
NodeId linear_body(Graph& graph, int count) {
  using enum Primitive;
  const auto argument = [&](int index) { return graph.intern({.operation = ir::Argument{index}}); };
  const NodeId zero = graph.constant(0);
  Node body{.operation = ir::Body{}};
  for (int row = 0; row < count; ++row) {
    NodeId next = argument(count + row);
    for (int column = 0; column < count; ++column) {
      const NodeId factor = argument((2 + row) * count + column);
      const NodeId previous = argument(column);
      const NodeId vanishes =
          graph.map(Or, {graph.map(Equal, {factor, zero}), graph.map(Equal, {previous, zero})});
      const NodeId product =
          graph.map(Select, {vanishes, zero, graph.map(Mul, {factor, previous})});
      next = graph.map(Add, {next, product});
    }
    body.args.push_back(next);
  }
  return graph.intern(std::move(body));
}

NodeId inverse_index(Graph& graph, NodeId index, int axis, bool has_fill) {
  using enum Primitive;
  const Node node = graph[index];
  if (node.axes != axis_bit(axis) || !(is_map(node, Add) || is_map(node, Sub))) return kNone;
  const NodeId position = graph.coordinate(axis);
  const NodeId last =
      graph.map(Sub, {graph.extent(node.axes), graph.constant(1, ValueType::Integer)});
  const size_t own = node.args[0] == position ? 0 : 1;
  const NodeId other = node.args[1 - own];
  if (node.args[own] != position || !graph[other].uniform) return kNone;
  if (is_map(node, Sub) && own == 1) return has_fill || other == last ? index : kNone;
  return has_fill ? graph.map(is_map(node, Add) ? Sub : Add, {position, other}) : kNone;
}

}  // namespace

NodeId shifted(Graph& graph, NodeId value, int axis, NodeId offset, NodeId fill) {
  return graph.gather(value, {{axis, graph.map(Primitive::Sub, {graph.coordinate(axis), offset})}},
                      fill);
}

NodeId one_step_back(Graph& graph, NodeId value, int axis, bool reversed, NodeId initial) {
  return shifted(graph, value, axis, graph.constant(reversed ? -1 : 1, ValueType::Integer),
                 initial);
}

std::optional<std::map<int, NodeId>> inverse_indices(Graph& graph, const Node& gather) {
  std::map<int, NodeId> indices = indices_of(gather);
  for (auto& [axis, index] : indices) {
    index = inverse_index(graph, index, axis, gather_fill(gather) != kNone);
    if (index == kNone) return {};
  }
  return indices;
}

std::vector<NodeId> states_of(Graph& graph, const Node& recurrence) {
  std::vector<NodeId> states(graph[recurrence.as<ir::Recurrence>().body].args.size());
  for (size_t state = 0; state < states.size(); ++state)
    states[state] = graph.intern(sibling(recurrence, state));
  return states;
}

LinearScan LinearScan::of(const Graph& graph, const Node& recurrence) {
  const ir::Recurrence own = recurrence.as<ir::Recurrence>();
  const ptrdiff_t count = std::ssize(graph[own.body].args);
  const auto row = [&](ptrdiff_t index) {
    const auto first = recurrence.args.begin() + index * count;
    return std::vector(first, first + count);
  };
  LinearScan scan{row(1), {}, recurrence.axes, members(recurrence.over)[0], own.reversed};
  for (ptrdiff_t state = 0; state < count; ++state) scan.factors.push_back(row(2 + state));
  return scan;
}

std::vector<NodeId> LinearScan::build(Graph& graph) const {
  std::vector<NodeId> args(terms.size(), graph.zero());
  if (terms == args) return args;
  args.insert(args.end(), terms.begin(), terms.end());
  for (const std::vector<NodeId>& row : factors) args.insert(args.end(), row.begin(), row.end());
  const ir::Recurrence kind{.body = linear_body(graph, static_cast<int>(terms.size())),
                            .reversed = reversed,
                            .is_linear = true};
  return states_of(graph, {.operation = kind, .axes = axes, .over = axis_bit(along), .args = args});
}

}  // namespace halograd::internal
