#include "ops/ir/definition.h"

#include <algorithm>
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
  for (int other = 0; other < std::ssize(variant.slots) && node.axes != 0; ++other) {
    const Slot& model = variant.slots[other];
    if (model.axes() != node.axes || model.broadcasts) continue;
    slot.shape = model.shape;
    // Among temporaries the latest has the best order, since a recurrence may have chosen it.
    if (model.role == Role::Temporary) continue;
    slot.layout_like = other;
    break;
  }
  if (!slot.shape.empty()) return add_slot(std::move(slot));
  for (const int axis : members(node.axes)) slot.shape.push_back({.axes = {axis}});
  // Axes lie as far outside as in any tensor, and one that none has goes first.
  const auto depth = [&](const Term& own) {
    ptrdiff_t most = kNone;
    for (const Slot& other : variant.slots) {
      const auto has_axis = [&](const Term& term) {
        return std::ranges::count(term.axes, own.axes[0]) != 0;
      };
      const auto found = std::find_if(other.shape.rbegin(), other.shape.rend(), has_axis);
      if (other.role != Role::Temporary && found != other.shape.rend())
        most = std::max(most, found - other.shape.rbegin());
    }
    return most == kNone ? kMaxAxes : most;
  };
  std::ranges::stable_sort(slot.shape, std::greater(), depth);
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

bool Definition::outgrows(AxisSet axes) const {
  return std::ranges::none_of(variant.slots, [&](const Slot& slot) {
    return slot.role != Role::Temporary && !slot.broadcasts && is_subset(axes, slot.axes());
  });
}

bool Definition::outgrows_inputs(AxisSet axes) const {
  return std::ranges::none_of(variant.slots, [&](const Slot& slot) {
    return slot.parameter != kNone && !slot.broadcasts && is_subset(axes, slot.axes());
  });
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
