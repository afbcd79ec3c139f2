// Fills in pullback(), with which a backward op is written.
#include "autodiff/autodiff.h"

namespace halograd::internal {
namespace {

bool reads_unknown(const Definition& definition, NodeId value) {
  return definition.graph.any_of(value, [&](const Node& node) {
    return node.is<ir::Load>() &&
           definition.variant.slots[node.as<ir::Load>().slot].role == Role::Temporary;
  });
}

/// `root` in terms of what the op is given. A value with a rule keeps it, on a node that tidying
/// leaves alone.
NodeId with_known_values(Definition& definition, NodeId root) {
  Graph& graph = definition.graph;
  return graph.substitute(root, [&](NodeId id) {
    if (definition.known.contains(id) || graph[id].type != ValueType::Real || graph[id].uniform)
      return replace_known(graph, id, definition.known);
    if (!definition.has_own_rule(id)) return kNone;
    const NodeId own = definition.identity(replace_known(graph, id, definition.known));
    Replacements in_rule = definition.known;
    in_rule[id] = own;
    const NodeId rule = replace_known(graph, definition.tangent_rules.at(id), in_rule);
    if (reads_unknown(definition, rule))
      throw DefinitionError("a tangent rule under pullback() needs the value of unknown()");
    definition.tangent_rules[own] = rule;
    return own;
  });
}

NodeId expand_pullback(Definition& definition, const Node& pullback) {
  Graph& graph = definition.graph;
  const NodeId y = pullback.args[0];
  const NodeId cotangent = pullback.args[1];
  const NodeId x = pullback.args[2];
  const NodeId dx = graph.intern({.operation = ir::Tangent{}, .axes = pullback.axes, .args = {x}});
  const NodeId dy = linearize(definition, {y}, {{x, dx}})[0];
  const NodeId gradient =
      transpose(definition, {{dy, cotangent, graph[y].axes | graph[cotangent].axes}}, {dx})[0];
  return tidy(graph, with_known_values(definition, gradient));
}

}  // namespace

void expand_pullbacks(Definition& definition) {
  Graph& graph = definition.graph;
  Replacements expanded;
  const auto expand = [&](NodeId root) {
    return graph.substitute(root, [&](NodeId id) {
      if (!graph[id].is<ir::Pullback>()) return kNone;
      if (!expanded.contains(id)) expanded[id] = expand_pullback(definition, graph[id]);
      return expanded[id];
    });
  };
  // A rule moves with its value.
  for (const auto& [value, rule] : Replacements(definition.tangent_rules))
    definition.tangent_rules[expand(value)] = expand(rule);
  for (Slot& slot : definition.variant.slots) {
    if (slot.value == kNone) continue;
    slot.value = expand(slot.value);
    if (reads_unknown(definition, slot.value))
      throw DefinitionError("'" + slot.name + "' needs the value of unknown()");
  }
  for (auto& [input, gradient] : definition.explicit_gradients) gradient = expand(gradient);
}

}  // namespace halograd::internal
