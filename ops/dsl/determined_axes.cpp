// Refuses a definition with an axis whose extent no call could tell.
#include <algorithm>
#include <bit>

#include "ops/dsl/record.h"

namespace halograd::internal {
namespace {

AxisSet told_by(const Term& term, AxisSet known) {
  AxisSet own = 0;
  for (const int axis : term.axes) own |= axis_bit(axis);
  // A dimension tells one of its factors, given the others.
  const bool is_ambiguous = term.kind == Term::Kind::Product && std::popcount(own & ~known) > 1;
  return term.kind == Term::Kind::Ones || is_ambiguous ? 0 : own;
}

bool follows(const Definition& definition, const AxisInfo& axis, AxisSet known) {
  if (axis.sized_by != kNone) return true;
  if (axis.whole != kNone) return contains(known, axis.whole);
  return axis.extent != kNone && !definition.graph.any_of(axis.extent, [&](const Node& node) {
    return !is_subset(node.over, known);
  });
}

}  // namespace

void require_determined_axes(const Definition& definition) {
  const Variant& variant = definition.variant;
  AxisSet known = 0;
  for (size_t round = 0; round < variant.axes.size(); ++round) {
    for (const Slot& slot : variant.slots) {
      if (slot.parameter == kNone) continue;
      for (const Term& term : slot.shape) known |= told_by(term, known);
    }
    for (int axis = 0; axis < std::ssize(variant.axes); ++axis) {
      if (follows(definition, variant.axes[axis], known)) known |= axis_bit(axis);
    }
  }
  AxisSet open = 0;
  for (int axis = 0; axis < std::ssize(variant.axes); ++axis) {
    const AxisInfo& info = variant.axes[axis];
    // A run that nothing uses may have no dimensions.
    const bool is_needed =
        info.min_rank > 0 || std::ranges::any_of(variant.slots, [&](const Slot& slot) {
          return contains(slot.axes(), axis);
        });
    if (is_needed && !contains(known, axis)) open |= axis_bit(axis);
  }
  if (open == 0) return;
  throw DefinitionError("no input determines the extent of " + definition.axis_names(open) +
                        "; put it in an input's shape, or compute it, as in op.axis(name, extent)");
}

}  // namespace halograd::internal
