#include "ops/ir/definition.h"

#include <utility>

namespace halograd::internal {
namespace {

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

std::vector<int> Definition::written(std::initializer_list<Role> roles) const {
  std::vector<int> slots;
  for (const Role role : roles) {
    for (const int slot : variant.slots_of(role)) {
      if (variant.slots[slot].value != kNone) slots.push_back(slot);
    }
  }
  return slots;
}

std::vector<NodeId> Definition::values_of(const std::vector<int>& slots) const {
  std::vector<NodeId> values;
  values.reserve(slots.size());
  for (const int slot : slots) values.push_back(variant.slots[slot].value);
  return values;
}

NodeId Definition::identity(NodeId value) {
  return graph.intern({.operation = ir::Identity{static_cast<int>(graph.nodes().size())},
                       .axes = graph[value].axes,
                       .args = {value}});
}

std::string Definition::axis_names(AxisSet axes) const {
  std::string names;
  for (const int axis : members(axes)) {
    names += (names.empty() ? "" : ", ") + variant.axes[axis].name;
  }
  return "{" + names + "}";
}

}  // namespace halograd::internal
