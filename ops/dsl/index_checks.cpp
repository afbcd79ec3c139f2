#include "ops/dsl/index_checks.h"

#include <algorithm>
#include <cmath>

#include "ops/dsl/record.h"

namespace halograd::internal {

IndexCheck& check_index(Definition& definition, NodeId index, NodeId limit,
                        const std::string& argument, bool wraps) {
  using dsl::Tensor;
  const Recording scope(definition);
  Graph& graph = definition.graph;
  Variant& variant = definition.variant;
  const Tensor end = Tensor::from_node(limit);
  const Tensor given = Tensor::from_node(index);
  const Tensor largest = Tensor::from_node(graph.constant(std::ldexp(1, 61), ValueType::Integer));
  const Tensor bounded = maximum(minimum(given, largest), -largest);
  const Tensor code = select(given < (wraps ? -end : 0), -1 - (bounded + bounded),
                             select(given < end, 0, bounded + bounded + 2));
  const NodeId worst = graph.reduce(Primitive::Max, {code.node()}, graph[code.node()].axes);
  variant.index_checks.push_back({.slot = definition.temporary(worst, "bad_index"),
                                  .limit = limit,
                                  .argument = argument,
                                  .wraps = wraps});
  return variant.index_checks.back();
}

void add_index_checks(Definition& definition) {
  Graph& graph = definition.graph;
  const Variant& variant = definition.variant;
  std::set<std::pair<NodeId, int>> done;
  for (const NodeId id :
       graph.reachable(definition.values_of(definition.written({Role::Output, Role::NewState})))) {
    const Node node = graph[id];
    if (!node.is<ir::Scatter>() && (!node.is<ir::Gather>() || gather_fill(node) != kNone)) continue;
    if (definition.unchecked.contains(id)) continue;
    for (const auto& [axis, index] : indices_of(node)) {
      const std::vector<NodeId> parts = graph.reachable({index});
      const auto load = std::find_if(parts.begin(), parts.end(), [&](NodeId part) {
        return graph[part].is<ir::Load>() && !definition.unchecked.contains(part);
      });
      if (load == parts.end() || !done.emplace(index, axis).second) continue;
      const std::string name = variant.slots[graph[*load].as<ir::Load>().slot].name;
      check_index(definition, index, graph.extent(axis_bit(axis)), name, false);
    }
  }
}

}  // namespace halograd::internal
