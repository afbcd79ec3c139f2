// Carries tangent rules to higher orders. Those differentiate a derivative's graph node by node, so
// a value with a rule stands there as a call of an op of its own, whose derivatives follow the
// rule.
#include <algorithm>

#include "autodiff/autodiff.h"
#include "ops/ir/recurrences.h"

namespace halograd::internal {
namespace {

/// That of a tensor with just these axes, so that the rule op binds them as the op does.
std::vector<Term> shape_with(const Variant& variant, AxisSet axes) {
  for (const Slot& slot : variant.slots) {
    if (slot.axes() == axes && slot.parameter != kNone) return slot.shape;
  }
  std::vector<Term> shape;
  for (const int axis : members(axes)) shape.push_back({.axes = {axis}});
  return shape;
}

/// The slots that the value and its derivatives of any order read.
std::set<int> slots_behind(const Definition& definition, NodeId value) {
  std::set<int> slots;
  std::set<NodeId> seen;
  for (std::vector<NodeId> pending{value}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    const Node node = definition.graph[id];
    if (node.is<ir::Load>()) slots.insert(node.as<ir::Load>().slot);
    pending.insert(pending.end(), node.args.begin(), node.args.end());
    if (definition.tangent_rules.contains(id)) pending.push_back(definition.tangent_rules.at(id));
    if (is_authors_scan(node))
      std::ranges::copy(definition.scans[node.as<ir::Recurrence>().scan].next,
                        std::back_inserter(pending));
  }
  return slots;
}

NodeId call_of_rule_op(Definition& definition, NodeId value) {
  Variant& variant = definition.variant;
  for (const int slot : slots_behind(definition, value)) {
    if (variant.slots[slot].parameter != kNone) continue;
    throw DefinitionError("with_tangent() in a gradient takes the op's inputs, and not '" +
                          variant.slots[slot].name + "'");
  }
  definition.rule_ops.insert(value);
  variant.calls.push_back({.op = rule_op_name(definition, value)});
  const AxisSet axes = definition.graph[value].axes;
  const int shape = definition.add_slot(
      {.name = "ruled", .role = Role::Temporary, .shape = shape_with(variant, axes)});
  return definition.graph.intern(
      {.operation = ir::RuleOp{static_cast<int>(variant.calls.size()) - 1, shape}, .axes = axes});
}

/// No registered op takes a body. One that scans a cotangent has no higher derivatives.
bool needs_rule_op(const Definition& definition, NodeId value) {
  if (definition.has_own_rule(value)) return true;
  const Node node = definition.graph[value];
  return is_authors_scan(node) &&
         definition.scans[node.as<ir::Recurrence>().scan].args == node.args &&
         std::ranges::all_of(slots_behind(definition, value), [&](int slot) {
           return definition.variant.slots[slot].parameter != kNone;
         });
}

std::string linear_op_name(const Definition& definition, size_t states) {
  return definition.rule_op_prefix + "linear_" + std::to_string(states);
}

NodeId with_calls_of_linear_ops(Definition& definition, NodeId root) {
  Graph& graph = definition.graph;
  Replacements done;
  for (const NodeId id : graph.reachable({root})) {
    std::vector<NodeId> args = graph[id].args;
    for (NodeId& arg : args) arg = done[arg];
    Node node = graph[done[id] = graph.with_args(id, args)];
    if (!node.is<ir::Recurrence>() || is_authors_scan(node)) continue;
    ir::Recurrence& kind = std::get<ir::Recurrence>(node.operation);
    const size_t states = graph[kind.body].args.size();
    std::vector<RuleCall>& calls = definition.variant.calls;
    const std::string name = linear_op_name(definition, states);
    kind.call = static_cast<int>(std::ranges::find(calls, name, &RuleCall::op) - calls.begin());
    if (kind.call == std::ssize(calls)) calls.push_back({.op = name});
    definition.linear_ops.insert(states);
    done[id] = graph.intern(node);
  }
  return done[root];
}

}  // namespace

std::string rule_op_name(const Definition& definition, NodeId value) {
  return definition.rule_op_prefix + std::to_string(value);
}

void restate(Definition& definition, int slot, NodeId value, const Replacements& saved,
             bool tidies) {
  Graph& graph = definition.graph;
  std::set<int>& reads = definition.read_at_higher_orders[slot];
  Replacements calls = saved;
  const auto as_call = [&](NodeId id) {
    if (calls.contains(id)) return calls.at(id);
    if (!needs_rule_op(definition, id)) return kNone;
    reads.merge(slots_behind(definition, id));
    return calls[id] = call_of_rule_op(definition, id);
  };
  // No tangent passes through a condition or an index, but a scan in one has no registered op.
  const auto scan_as_call = [&](NodeId id) {
    return saved.contains(id) || is_authors_scan(graph[id]) ? as_call(id) : kNone;
  };
  NodeId restated = graph.substitute(value, [&](NodeId id) {
    if (graph[id].type != ValueType::Real || graph[id].uniform)
      return graph.substitute(id, scan_as_call);
    return as_call(id);
  });
  restated = without_identities(graph, restated);
  restated = guard_arms(graph, tidies ? tidy(graph, restated) : restated);
  restated = with_calls_of_linear_ops(definition, restated);
  if (restated != definition.variant.slots[slot].value)
    definition.variant.slots[slot].restated = restated;
}

Definition linear_op(const Definition& caller, size_t states) {
  const auto body = [states](dsl::Op& op) {
    const dsl::Shape shape{op.axis("T"), op.axis("N")};
    const auto row = [&](const std::string& name) {
      std::vector<NodeId> inputs(states);
      for (size_t state = 0; state < states; ++state)
        inputs[state] = op.input(name + std::to_string(state), shape).node();
      return inputs;
    };
    Graph& graph = current_definition().graph;
    LinearScan scan{.terms = row("term"), .along = shape[0].axes[0].id()};
    scan.axes = graph[scan.terms[0]].axes;
    for (size_t state = 0; state < states; ++state)
      scan.factors.push_back(row("factor" + std::to_string(state) + "_"));
    int state = 0;
    for (const NodeId value : scan.build(graph))
      op.output("out" + std::to_string(state++), dsl::Tensor::from_node(value));
  };
  Definition definition = record_variants({linear_op_name(caller, states), body})[0];
  definition.op.is_rule_op = true;
  definition.rule_op_prefix = caller.rule_op_prefix;
  return definition;
}

Definition rule_op(Definition definition, NodeId value) {
  OpDescriptor& op = definition.op;
  Variant& variant = definition.variant;
  op.name = rule_op_name(definition, value);
  op.is_rule_op = true;
  op.selectors.clear();
  op.serves.clear();
  for (Parameter& parameter : op.parameters) parameter.list = false;
  variant.selection.clear();
  variant.index_checks.clear();
  variant.aten_requirements.clear();
  variant.calls.clear();
  variant.rules.clear();
  definition.explicit_gradients.clear();
  definition.composite_derivatives = false;
  for (Slot& slot : variant.slots) {
    if (slot.parameter == kNone) {
      slot = {.name = slot.name, .role = Role::Temporary, .type = slot.type, .shape = slot.shape};
    } else {
      slot.role = Role::Input;
    }
  }

  // With this as its last argument, the arm that a caller does not take adds nothing here either.
  const std::vector<Term> shape = shape_with(variant, definition.graph[value].axes);
  op.parameters.push_back({.name = "_used", .optional = true});
  const int used = definition.add_slot({.name = "_used",
                                        .type = ValueType::Boolean,
                                        .shape = shape,
                                        .parameter = static_cast<int>(op.parameters.size()) - 1,
                                        .fill = 1,
                                        .broadcasts = true});
  Graph& graph = definition.graph;
  definition.add_slot(
      {.name = "out",
       .role = Role::Output,
       .shape = shape,
       .value = graph.map(Primitive::Select, {definition.load(used), value, graph.zero()}),
       .differentiable = true,
       .may_be_wider = true});
  return definition;
}

}  // namespace halograd::internal
