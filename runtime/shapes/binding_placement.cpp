// Where the dimensions of a Binding's axes lie in each tensor.
#include <algorithm>
#include <array>

#include "runtime/shapes/binding.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::internal {

void Binding::place_term(const Term& term, Placement& placement) const {
  const auto rank_of = [&](int axis) { return static_cast<int>(axes_[axis].extents.size()); };
  if (term.kind == Term::Kind::Product) {
    for (int left = std::max(rank_of(term.axes[0]), rank_of(term.axes[1])); left > 0; --left) {
      placement.emplace_back();
      for (const int axis : term.axes) {
        if (rank_of(axis) >= left) placement.back().push_back({axis, rank_of(axis) - left});
      }
    }
    return;
  }
  if (term.kind == Term::Kind::Replaced) {
    const std::vector<bool>& picked = axes_[term.axes[0]].picked;
    const auto first = std::find(picked.begin(), picked.end(), true);
    const bool apart =
        std::find(std::find(first, picked.end(), false), picked.end(), true) != picked.end();
    const int before =
        apart || first == picked.end() ? 0 : static_cast<int>(first - picked.begin());
    for (int dim = 0; dim < before; ++dim) placement.push_back({{term.axes[0], dim}});
    for (int dim = 0; dim < rank_of(term.axes[1]); ++dim)
      placement.push_back({{term.axes[1], dim}});
    for (int dim = before; dim < rank_of(term.axes[0]); ++dim)
      placement.push_back({{term.axes[0], dim}});
    return;
  }
  const int axis = term.axes[0];
  const bool whole = term.axes.size() == 2;
  const bool keeps = term.keep_dims != kNone && evaluate(term.keep_dims).integer() != 0;
  const std::vector<bool> picked =
      whole || keeps ? axes_[axis].picked : std::vector<bool>(axes_[axis].extents.size());
  std::array<int, 2> next{};
  for (const bool is_picked : picked) {
    const int owner = !is_picked ? axis : whole ? term.axes[1] : kNone;
    placement.push_back(
        {{term.kind == Term::Kind::Ones ? kNone : owner, next.at(is_picked ? 1 : 0)++}});
  }
}

Sym Binding::extent(const DimRef& dim) const {
  return dim.axis == kNone ? 1 : axes_[dim.axis].extents[dim.index];
}

Placement Binding::placement(const Slot& slot) const {
  Placement placed;
  for (const Term& term : slot.shape) {
    for (const int axis : term.axes) {
      if (axes_[axis].bound) continue;
      refuse(slot.name, "its shape depends on an argument that is left out");
    }
    place_term(term, placed);
  }
  return placed;
}

std::vector<Sym> Binding::shape(const Slot& slot) const {
  std::vector<Sym> extents;
  for (const std::vector<DimRef>& parts : placement(slot)) {
    extents.push_back(extent(parts[0]));
    for (size_t part = 1; part < parts.size(); ++part) {
      extents.back() = apply(Primitive::Mul, extents.back(), extent(parts[part]));
    }
  }
  return extents;
}

int Binding::joined_dim(const Slot& slot) const {
  const Placement placed = placement(slot);
  const auto is_joined = [&](const auto& parts) { return parts[0].axis == slot.joined_along; };
  return static_cast<int>(std::find_if(placed.begin(), placed.end(), is_joined) - placed.begin());
}

}  // namespace halograd::internal
