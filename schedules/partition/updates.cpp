#include "schedules/partition/updates.h"

#include <algorithm>

#include "ops/ir/matchers.h"
#include "schedules/partition/stores.h"

namespace halograd::internal {
namespace {

/// The base and the changes.
std::pair<NodeId, NodeId> split_update(Definition& definition, NodeId value) {
  Graph& graph = definition.graph;
  if (const auto found = definition.overwrites.find(value); found != definition.overwrites.end()) {
    const Overwrite& put = found->second;
    const Node writer = graph[put.last_writer];
    Node changes{.operation = ir::Scatter{Primitive::None},
                 .type = graph[value].type,
                 .axes = graph[value].axes,
                 .over = writer.over,
                 .args = writer.args};
    changes.args[0] = graph.cast(put.terms, changes.type);
    return {put.base, graph.intern(changes)};
  }
  const Node sum = graph[value];
  for (const int side : {0, 1}) {
    if (!is_map(sum, Primitive::Add)) break;
    const std::vector<NodeId> scatters = summed_scatters(graph, sum.args[side]);
    if (!scatters.empty() && graph[scatters[0]].primitive() == Primitive::Add)
      return {sum.args[1 - side], sum.args[side]};
  }
  return {kNone, kNone};
}

}  // namespace

std::optional<Update> find_update(Definition& definition, int slot) {
  const Slot result = definition.variant.slots[slot];
  if (result.value == kNone || result.type != ValueType::Real || !definition.kept.empty())
    return {};
  const auto [base, changes] = split_update(definition, result.value);
  const Graph& graph = definition.graph;
  if (base == kNone || !graph[base].is<ir::Load>()) return {};
  for (const NodeId part : {base, changes}) {
    if (graph[part].axes != result.axes() || graph[part].type != ValueType::Real) return {};
  }
  for (const NodeId scatter : summed_scatters(graph, changes)) {
    for (const NodeId id : graph.reachable(graph[scatter].args)) {
      if (id == base || needs_a_stage(graph[id])) return {};
    }
  }
  return Update{graph[base].as<ir::Load>().slot, changes};
}

}  // namespace halograd::internal
