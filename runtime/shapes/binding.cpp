#include "runtime/shapes/binding.h"

#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::internal {
namespace {

using P = Primitive;

std::string sizes_text(const std::vector<Sym>& shape) {
  return bracketed(shape, [](const Sym& extent) { return extent.text(); });
}

bool is_input(const Slot& slot) { return slot.role == Role::Input || slot.role == Role::State; }

bool is_empty(const std::vector<Sym>& shape) {
  return std::find(shape.begin(), shape.end(), Sym(0)) != shape.end();
}

bool is_like_split_run(const AxisInfo& axis) {
  return axis.rank_of != kNone && axis.picked != kNone;
}

std::string dimensions(int least, int most) {
  const std::string count = least == most ? std::to_string(least)
                            : most >= kMaxRank
                                ? "at least " + std::to_string(least)
                                : std::to_string(least) + " to " + std::to_string(most);
  return count + (count == "1" || count == "at least 1" ? " dimension" : " dimensions");
}

}  // namespace

Binding::Binding(const OpDescriptor& op, const Variant& variant, const SpecArguments& arguments,
                 size_t entry, DType dtype)
    : op_(op), variant_(variant), arguments_(arguments), entry_(entry), dtype_(dtype) {
  axes_.resize(variant_.axes.size());
  checked_.resize(variant_.requirements.size());
  bind_inputs();
  // What only a tensor that is left out could tell stays unknown. Its rank may, unless an output
  // needs it.
  AxisSet in_outputs = 0;
  for (const Slot& slot : variant_.slots) in_outputs |= slot.role == Role::Output ? slot.axes() : 0;
  for (int axis = 0; axis < static_cast<int>(axes_.size()); ++axis) {
    const AxisInfo& info = variant_.axes[axis];
    const bool needs_rank =
        contains(in_outputs, axis) || info.whole != kNone || info.picked != kNone;
    if (axes_[axis].bound || info.extent != kNone || (info.min_rank != info.max_rank && needs_rank))
      continue;
    axes_[axis] = {true, std::vector<Sym>(info.min_rank, Sym::unknown())};
  }
  bind_computed_axes();
  check_requirements(true);
}

void Binding::refuse(const std::string& argument, const std::string& why, ErrorKind kind) const {
  const bool in_list =
      std::any_of(op_.parameters.begin(), op_.parameters.end(),
                  [&](const Parameter& p) { return p.list && p.name == argument; });
  fail(op_.name, in_list ? argument + "[" + std::to_string(entry_) + "]" : argument, why, kind);
}

const TensorSpec* Binding::input(const Slot& slot) const {
  if (slot.parameter == kNone) return nullptr;
  const std::vector<TensorSpec>& tensors = arguments_[slot.parameter].tensors;
  return tensors.empty() ? nullptr : &tensors[op_.parameters[slot.parameter].list ? entry_ : 0];
}

std::vector<Sym> Binding::numbers(int parameter) const {
  const std::vector<Sym>& all = arguments_[parameter].numbers;
  return op_.parameters[parameter].list && !all.empty() ? std::vector{all[entry_]} : all;
}

void Binding::constrain(const std::string& argument, const Sym& condition) {
  if (condition.is_constant() || is_unknown(condition)) return;
  constraints_.push_back({condition, argument});
}

void Binding::check_requirements(bool finally) {
  for (size_t i = 0; i < checked_.size(); ++i) {
    const Requirement& requirement = variant_.requirements[i];
    const auto ready = [&](NodeId id) { return can_evaluate(id); };
    if (checked_[i] || !ready(requirement.condition)) continue;
    if (!finally && !std::all_of(requirement.values.begin(), requirement.values.end(), ready))
      continue;
    checked_[i] = true;
    constrain(requirement.argument, check(requirement));
  }
}

Sym Binding::check(const Requirement& requirement) const {
  Sym holds = scalar(requirement.condition);
  if (holds != Sym(false)) return holds;
  std::string message = requirement.message;
  for (const NodeId value : requirement.values) {
    const size_t hole = message.find("{}");
    if (hole != std::string::npos) message.replace(hole, 2, scalar(value).text());
  }
  refuse(requirement.argument, message,
         requirement.is_limit   ? ErrorKind::Unsupported
         : requirement.is_range ? ErrorKind::IndexOutOfRange
                                : ErrorKind::InvalidArgument);
}

void Binding::check_requirements_again() {
  checked_.assign(checked_.size(), false);
  check_requirements(true);
}

void Binding::bind_computed_axes() {
  for (bool progress = true; progress;) {
    progress = false;
    // A requirement explains a bad size better than the negative extent that would follow from it.
    check_requirements(false);
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const AxisInfo& info = variant_.axes[axis];
      if (axes_[axis].bound) continue;
      if (info.sized_by != kNone) {
        const std::string& source = op_.parameters[info.sized_by].name;
        const std::vector<Sym> extents = numbers(info.sized_by);
        if (std::ssize(extents) < info.min_rank || std::ssize(extents) > info.max_rank) {
          refuse(source, "must have " + dimensions(info.min_rank, info.max_rank));
        }
        for (const Sym& extent : extents) {
          if (extent.is_constant() && extent.integer() < 0) refuse(source, "has a negative size");
        }
        bind_run(source, static_cast<int>(axis), extents);
      } else if (info.extent != kNone && can_evaluate(info.extent) &&
                 (info.rank_of == kNone || axes_[info.rank_of].bound)) {
        const size_t rank = info.rank_of == kNone ? 1 : axes_[info.rank_of].extents.size();
        axes_[axis] = {true, std::vector<Sym>(rank, evaluate(info.extent))};
      } else {
        continue;
      }
      progress = true;
    }
  }
}

void Binding::bind_inputs() {
  bind_computed_axes();
  // A tensor whose extents follow from the others', as a backward op's gradient does, goes after
  // them.
  const auto precedence = [&](const Slot& slot) {
    if (slot.broadcasts) return 2;
    // So does one with a product, of which another must tell a factor.
    for (const Term& term : slot.shape) {
      const auto is_open = [&](int axis) { return !axes_[axis].bound; };
      const bool product = term.kind == Term::Kind::Product;
      if (product && std::ranges::count_if(term.axes, is_open) > 1) return 1;
    }
    const std::vector<int> axes = members(slot.axes());
    return std::any_of(
               axes.begin(), axes.end(),
               [&](int axis) { return variant_.axes[axis].extent != kNone && !axes_[axis].bound; })
               ? 1
               : 0;
  };
  std::vector<std::pair<int, const Slot*>> order;
  for (const Slot& slot : variant_.slots) {
    if (is_input(slot) && input(slot) != nullptr) order.emplace_back(precedence(slot), &slot);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [when, slot] : order) {
    if (when > 0) bind_computed_axes();
    if (slot->broadcasts) {
      bind_broadcast(*slot);
    } else {
      bind_shape(*slot, input(*slot)->shape);
    }
  }
}

void Binding::bind_broadcast(const Slot& slot) {
  const std::vector<int> axes = members(slot.axes());
  const bool bound = std::all_of(axes.begin(), axes.end(), [&](int a) { return axes_[a].bound; });
  std::vector<Sym> full = bound ? shape(slot) : std::vector<Sym>{};
  for (const Slot& other : variant_.slots) {
    const bool takes_part =
        bound ? &other == &slot : other.broadcasts && other.axes() == slot.axes();
    if (!takes_part || !is_input(other) || input(other) == nullptr) continue;
    const std::vector<Sym>& own = input(other)->shape;
    const auto mismatch = [&] {
      refuse(other.name, "its shape " + sizes_text(own) + " does not broadcast " +
                             (bound ? "to " : "with ") + sizes_text(full));
    };
    if (own.size() > full.size()) {
      if (bound) mismatch();
      full.insert(full.begin(), own.size() - full.size(), 1);
    }
    for (size_t dim = 0; dim < own.size(); ++dim) {
      Sym& extent = full[full.size() - own.size() + dim];
      if (own[dim] == extent || own[dim] == Sym(1)) continue;
      if (!bound && extent == Sym(1)) {
        extent = own[dim];
      } else if (extent.is_constant() && own[dim].is_constant()) {
        mismatch();
      } else if (bound) {
        constrain(other.name,
                  apply(P::Or, apply(P::Equal, own[dim], extent), apply(P::Equal, own[dim], 1)));
      } else if (!extent.is_constant()) {
        extent = own[dim].is_constant() ? own[dim]
                                        : function_call("broadcast", std::array{extent, own[dim]});
      }
    }
  }
  if (bound) return;
  bind_shape(slot, full);
  bind_broadcast(slot);
}

std::optional<int> Binding::known_rank(const Term& term) const {
  if (term.kind == Term::Kind::Product) return 1;
  const auto rank_of = [&](int axis) -> std::optional<int> {
    const AxisInfo& info = variant_.axes[axis];
    if (axes_[axis].bound) return axes_[axis].extents.size();
    if (info.min_rank == info.max_rank) return info.min_rank;
    if (info.rank_of == kNone || !axes_[info.rank_of].bound) return {};
    const BoundAxis& model = axes_[info.rank_of];
    return std::max(model.extents.size(), model.picked.size());
  };
  if (!axes_[term.axes[0]].bound)
    return term.kind == Term::Kind::Replaced ? std::nullopt : rank_of(term.axes[0]);
  if (term.kind == Term::Kind::Replaced) {
    const std::optional<int> other = rank_of(term.axes[1]);
    return other ? std::optional(*other + axes_[term.axes[0]].extents.size()) : std::nullopt;
  }
  Placement placed;
  place_term(term, placed);
  return static_cast<int>(placed.size());
}

std::vector<int> Binding::term_ranks(const Slot& slot, const std::vector<Sym>& shape) const {
  std::vector<int> ranks;
  std::vector<int> room;
  int least = 0;
  int most = 0;
  bool is_limited = false;
  for (const Term& term : slot.shape) {
    const std::optional<int> known = known_rank(term);
    const AxisInfo& info = variant_.axes[term.axes[0]];
    int fewest = known.value_or(info.min_rank);
    int utmost = known.value_or(info.max_rank);
    // As for the index of ATen's gather: a scalar passes for a vector, and an empty one for any.
    if (is_like_split_run(info) && !axes_[term.axes[0]].bound && (is_empty(shape) || fewest <= 1)) {
      fewest = info.min_rank;
      utmost = is_empty(shape) ? info.max_rank : std::max(utmost, 1);
    }
    is_limited |= info.rank_is_limit && !known;
    ranks.push_back(fewest);
    room.push_back(utmost - fewest);
    least += ranks.back();
    most += ranks.back() + room.back();
  }
  const int rank = static_cast<int>(shape.size());
  if (rank < least || rank > most) {
    refuse(slot.name,
           "must have " + dimensions(least, most) + ", but has the shape " + sizes_text(shape),
           is_limited && rank > most ? ErrorKind::Unsupported : ErrorKind::InvalidArgument);
  }
  int spare = rank - least;
  for (size_t term = ranks.size(); term-- > 0;) {
    const int taken = std::min(spare, room[term]);
    ranks[term] += taken;
    spare -= taken;
  }
  return ranks;
}

void Binding::bind_shape(const Slot& slot, const std::vector<Sym>& shape) {
  const std::vector<int> ranks = term_ranks(slot, shape);
  int first = 0;
  for (size_t term = 0; term < ranks.size(); ++term) {
    bind_term(slot, slot.shape[term], shape, first, ranks[term]);
    first += ranks[term];
  }
}

Sym Binding::unify(const Slot& slot, int dim, const Sym& found, const Sym& expected,
                   const std::string& source) {
  if (found == expected) return expected;
  const Sym equal = apply(P::Equal, found, expected);
  if (equal == Sym(false)) {
    refuse(slot.name, "dimension " + std::to_string(dim) + " of " + sizes_text(input(slot)->shape) +
                          " must be " + expected.text() +
                          (source.empty() ? "" : " to match " + source));
  }
  constrain(slot.name, equal);
  return found.is_constant() || is_unknown(expected) ? found : expected;
}

void Binding::bind_term(const Slot& slot, const Term& term, const std::vector<Sym>& shape,
                        int first, int rank) {
  if (term.kind == Term::Kind::Product) return bind_product(slot, term, shape[first], first);
  const int axis = term.axes[0];
  const std::vector<Sym> extents(shape.begin() + first, shape.begin() + first + rank);
  if (term.kind == Term::Kind::Replaced) bind_replaced(slot, term, extents);
  if (axes_[axis].bound) {
    Placement placed;
    place_term(term, placed);
    for (int dim = 0; dim < rank; ++dim) {
      const DimRef ref = placed[dim][0];
      const Sym better = unify(slot, first + dim, shape[first + dim], extent(ref),
                               ref.axis == kNone ? "" : axes_[ref.axis].source);
      if (ref.axis != kNone) axes_[ref.axis].extents[ref.index] = better;
    }
    return;
  }
  if (term.kind != Term::Kind::Ones) bind_run(slot.name, axis, extents);
}

/// Binds the axis that stands in for the picked dimensions.
void Binding::bind_replaced(const Slot& slot, const Term& term, const std::vector<Sym>& extents) {
  if (!axes_[term.axes[0]].bound) {
    refuse(slot.name, "its shape depends on an argument that is left out");
  }
  BoundAxis& other = axes_[term.axes[1]];
  if (other.bound) return;
  const size_t rest = axes_[term.axes[0]].extents.size();
  if (extents.size() < rest) {
    refuse(slot.name, "must have " + dimensions(static_cast<int>(rest), kMaxRank));
  }
  other = {true, std::vector<Sym>(extents.size() - rest), {}, slot.name};
  Placement placed;
  place_term(term, placed);
  for (size_t dim = 0; dim < placed.size(); ++dim) {
    if (placed[dim][0].axis == term.axes[1]) other.extents[placed[dim][0].index] = extents[dim];
  }
}

void Binding::bind_product(const Slot& slot, const Term& term, const Sym& extent, int dim) {
  Sym known = 1;
  std::string source;
  int open = kNone;
  for (const int axis : term.axes) {
    if (!axes_[axis].bound) {
      open = axis;
      continue;
    }
    known = apply(P::Mul, known, axes_[axis].extents[0]);
    source = axes_[axis].source.empty() ? variant_.axes[axis].name : axes_[axis].source;
  }
  if (open == kNone) {
    unify(slot, dim, extent, known, source);
    return;
  }
  const Sym divides = apply(P::Equal, apply(P::Mod, extent, known), 0);
  if (divides == Sym(false)) {
    refuse(slot.name, "dimension " + std::to_string(dim) + " of " + sizes_text(input(slot)->shape) +
                          " must be a multiple of " + source + ", " + known.text());
  }
  constrain(slot.name, divides);
  axes_[open] = {true, {apply(P::Div, extent, known)}, {}, slot.name};
}

std::vector<bool> Binding::picked_dims(const std::string& source, int part, int64_t rank) const {
  const AxisInfo& info = variant_.axes[part];
  const std::string& name = op_.parameters[info.picked_by].name;
  const std::string has =
      source + ", which has " + dimensions(static_cast<int>(rank), static_cast<int>(rank));
  if (info.pickers > 0) {
    std::vector<bool> picked(rank);
    for (int dim = 0; dim < info.pickers; ++dim) {
      if (arguments_[info.picked_by + dim].tensors.empty()) continue;
      if (dim >= rank) {
        refuse(op_.parameters[info.picked_by + dim].name, "is one index too many for " + has,
               ErrorKind::IndexOutOfRange);
      }
      picked[dim] = true;
    }
    return picked;
  }
  const std::vector<Sym> dims = numbers(info.picked_by);
  // As in ATen, a tensor of no dimensions takes 0 and -1.
  const int64_t places = info.inserted ? rank + 1 : std::max<int64_t>(rank, 1);
  const bool names_all =
      op_.parameters[info.picked_by].has_default || !arguments_[info.picked_by].given;
  std::vector<bool> picked(places, dims.empty() && names_all);
  for (const Sym& dim : dims) {
    if (!dim.is_constant()) {
      // Left out of an inference: it makes no difference unless an output tells the halves apart.
      for (const Slot& output : variant_.slots) {
        const bool tells = contains(output.axes(), info.whole) != contains(output.axes(), part) ||
                           output.joined_along == part;
        if (output.role == Role::Output && tells) refuse(name, "is needed, as a number");
      }
      continue;
    }
    if (dim.integer() < -places || dim.integer() >= places) {
      refuse(name, dim.text() + " is out of range for " + has, ErrorKind::IndexOutOfRange);
    }
    const int64_t position = (dim.integer() + places) % places;
    if (picked[position]) refuse(name, "names dimension " + std::to_string(position) + " twice");
    picked[position] = true;
  }
  if (!info.inserted) picked.resize(rank);
  return picked;
}

void Binding::bind_run(const std::string& source, int axis, std::vector<Sym> extents) {
  const int part = variant_.axes[axis].picked;
  if (part == kNone) {
    axes_[axis] = {true, std::move(extents), {}, source};
    return;
  }
  const AxisInfo& info = variant_.axes[axis];
  const bool lacks_dim = is_like_split_run(info) && is_empty(extents) &&
                         extents.size() < axes_[info.rank_of].picked.size();
  const std::vector<bool> picked = lacks_dim ? std::vector<bool>(extents.size())
                                             : picked_dims(source, part, std::ssize(extents));
  if (variant_.axes[part].inserted) {
    axes_[axis] = {true, std::move(extents), picked, source};
    axes_[part] = {true, {1}, {}, source};
    return;
  }
  axes_[axis] = {true, {}, picked, source};
  axes_[part] = {true, {}, {}, source};
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    axes_[picked[dim] ? part : axis].extents.push_back(extents[dim]);
  }
}

}  // namespace halograd::internal
