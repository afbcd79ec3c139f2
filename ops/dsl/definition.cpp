#include "ops/dsl/definition.h"

#include <cmath>
#include <utility>

#include "halograd/dsl.h"

namespace halograd::internal {
namespace {

thread_local Definition* recording = nullptr;

Definition record(const RegisteredOp& op, const std::vector<int>& selection) {
  Definition definition;
  definition.op.name = op.name;
  definition.variant.selection = selection;
  const Recording scope(definition);
  dsl::Op builder;
  op.body(builder);
  return definition;
}

/// Counts through all selections like an odometer. False after the last.
bool advance(std::vector<int>& selection, const std::vector<int>& choices) {
  for (size_t i = 0; i < selection.size(); ++i) {
    if (++selection[i] < choices[i]) return true;
    selection[i] = 0;
  }
  return false;
}

std::string derived_name(Role role, const std::string& origin) {
  switch (role) {
    case Role::NewState:
      return "new_" + origin;
    case Role::Cotangent:
    case Role::Gradient:
      return "grad_" + origin;
    default:
      return "d_" + origin;
  }
}

}  // namespace

Recording::Recording(Definition& definition) : outer_(std::exchange(recording, &definition)) {}
Recording::~Recording() { recording = outer_; }

int Definition::add_axis(AxisInfo axis) {
  if (variant.axes.size() == kMaxAxes) throw DefinitionError("it has more than 64 axes");
  variant.axes.push_back(std::move(axis));
  return static_cast<int>(variant.axes.size()) - 1;
}

int Definition::add_slot(Slot slot) {
  variant.slots.push_back(std::move(slot));
  return static_cast<int>(variant.slots.size()) - 1;
}

int Definition::derived_slot(Role role, int origin) {
  if (const int found = variant.derived(role, origin); found != kNone) return found;
  const Slot& source = variant.slots[origin];
  return add_slot({.name = derived_name(role, source.name),
                   .role = role,
                   .type = source.type,
                   .shape = source.shape,
                   .origin = origin,
                   .layout_like = origin,
                   .joined_along = source.joined_along,
                   .broadcasts = source.broadcasts});
}

int Definition::temporary(NodeId value, const std::string& name) {
  const Node node = graph[value];
  Slot slot{.name = name, .role = Role::Temporary, .type = node.type, .value = value};
  // Taking the shape of a tensor with the same axes keeps the kernels' layouts in step.
  for (size_t other = 0; other < variant.slots.size() && node.axes != 0; ++other) {
    if (variant.slots[other].axes() != node.axes || variant.slots[other].broadcasts) continue;
    slot.shape = variant.slots[other].shape;
    slot.layout_like = static_cast<int>(other);
    return add_slot(std::move(slot));
  }
  for (const int axis : members(node.axes)) slot.shape.push_back({.axes = {axis}});
  return add_slot(std::move(slot));
}

NodeId Definition::load(int slot) {
  return graph.load(slot, variant.slots[slot].type, variant.slots[slot].axes());
}

NodeId Definition::identity(NodeId value) {
  return graph.intern({.kind = NodeKind::Identity,
                       .axes = graph[value].axes,
                       .element = static_cast<int>(graph.nodes().size()),
                       .args = {value}});
}

IndexCheck& Definition::check_index(NodeId index, NodeId limit, const std::string& argument,
                                    bool wraps) {
  using dsl::Tensor;
  const Recording scope(*this);
  const Tensor end = Tensor::from_node(limit);
  const Tensor given = Tensor::from_node(index);
  const Tensor largest = Tensor::from_node(graph.constant(std::ldexp(1, 61), ValueType::Integer));
  const Tensor bounded = maximum(minimum(given, largest), -largest);
  const Tensor code = select(given < (wraps ? -end : 0), -1 - (bounded + bounded),
                             select(given < end, 0, bounded + bounded + 2));
  const NodeId worst = graph.reduce(Primitive::Max, {code.node()}, graph[code.node()].axes);
  variant.index_checks.push_back({.slot = temporary(worst, "bad_index"),
                                  .limit = limit,
                                  .argument = argument,
                                  .wraps = wraps});
  return variant.index_checks.back();
}

std::string Definition::axis_names(AxisSet axes) const {
  std::string names;
  for (const int axis : members(axes)) {
    names += (names.empty() ? "" : ", ") + variant.axes[axis].name;
  }
  return "{" + names + "}";
}

std::vector<RegisteredOp>& registered_ops() {
  static std::vector<RegisteredOp> ops;
  return ops;
}

std::vector<Definition> record_variants(const RegisteredOp& op) {
  std::vector<Definition> definitions{record(op, {})};
  const std::vector<int> choices = definitions[0].selector_choices;
  for (std::vector<int> selection(choices.size()); advance(selection, choices);) {
    definitions.push_back(record(op, selection));
    if (definitions.back().op.selectors != definitions[0].op.selectors ||
        definitions.back().op.parameters.size() != definitions[0].op.parameters.size()) {
      throw DefinitionError("its variants declare different parameters");
    }
  }
  return definitions;
}

Definition& current_definition() {
  if (recording == nullptr) throw DefinitionError("the DSL was used outside an HG_OP body");
  return *recording;
}

}  // namespace halograd::internal
