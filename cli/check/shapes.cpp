#include "cli/check/shapes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "cli/check/graph_evaluator.h"
#include "cli/check/placement.h"
#include "cli/check/routes.h"
#include "runtime/call/execute.h"
#include "runtime/plan/frame.h"

namespace halograd::check {
namespace {

using namespace internal;

constexpr int64_t kLargeTensor = 70'000;

/// The most points that a node of the graph may have.
double work_limit(Extents extents) {
  if (extents == Extents::Edges || extents == Extents::Vectors) return 300;
  if (extents == Extents::Route) return 5e3;
  return extents == Extents::Large ? 1e6 : extents == Extents::Tails ? 3e4 : 5e3;
}

/// A product that is only summed is never stored, so its points cost less.
constexpr double kCostOfTerm = 1.0 / 8;

/// By node.
std::vector<double> costs_of_points(const Variant& variant) {
  std::vector<double> costs(variant.nodes.size(), kCostOfTerm);
  for (const Node& node : variant.nodes) {
    for (const NodeId arg : node.args) costs[arg] = 1;
  }
  for (const Node& node : variant.nodes) {
    if (const NodeId product = summed_product(variant, node); product != kNone)
      costs[product] = costs[node.args[0]] = kCostOfTerm;
  }
  return costs;
}

bool reads_parameter(const Variant& variant, NodeId id, int parameter) {
  const Node& node = variant.nodes[id];
  return (node.is<ir::Attribute>() && node.as<ir::Attribute>().parameter == parameter) ||
         std::any_of(node.args.begin(), node.args.end(),
                     [&](NodeId arg) { return reads_parameter(variant, arg, parameter); });
}

bool masks_outputs(const Variant& variant, int parameter) {
  return std::any_of(variant.slots.begin(), variant.slots.end(), [&](const Slot& slot) {
    return slot.present != kNone && reads_parameter(variant, slot.present, parameter);
  });
}

/// What the free extents imply for one entry of a call.
struct Geometry {
  std::vector<Sizes> shapes;  ///< By parameter.
  double work = 0;
  int64_t largest_tensor = 0;
  /// From a route's condition, and then from the work that is allowed.
  std::pair<int, double> distance;
};

class ShapeDrawer {
 public:
  ShapeDrawer(const LoadedOp& op, const Variant& variant, Extents extents, double effort,
              Random& random, NodeId route)
      : op_(op),
        variant_(variant),
        extents_(extents),
        route_(route),
        work_limit_(work_limit(extents) * effort),
        random_(random),
        arguments_(op.parameters.size()),
        free_(variant.axes.size()) {}

  std::optional<SpecArguments> draw() {
    draw_ranks();
    for (size_t parameter = 0; parameter < arguments_.size(); ++parameter)
      draw_argument(static_cast<int>(parameter));
    for (int64_t* extent : free_extents()) *extent = small_extent();
    if (!apply_style()) return {};
    fit_like_runs();
    const bool has_lists = std::any_of(op_.parameters.begin(), op_.parameters.end(),
                                       [](const Parameter& parameter) { return parameter.list; });
    const int64_t entries = has_lists ? random_.between(1, 3) : 1;
    std::vector<Geometry> geometries;
    for (int64_t entry = 0; entry < entries; ++entry) {
      if (entry > 0) vary_entry();
      std::optional<Geometry> found = geometry();
      if (!found) return {};
      geometries.push_back(std::move(*found));
    }
    return with_tensors(geometries);
  }

 private:
  [[nodiscard]] bool is_free(size_t axis) const {
    return variant_.axes[axis].extent == kNone && variant_.axes[axis].whole == kNone;
  }

  std::vector<int64_t*> free_extents() {
    std::vector<int64_t*> all;
    for (Sizes& run : free_) {
      for (int64_t& extent : run) all.push_back(&extent);
    }
    return all;
  }

  int64_t small_extent() {
    // Windows of 1 and 3 have routes of their own.
    if (extents_ == Extents::Edges || extents_ == Extents::Route)
      return random_.pick<int64_t>({1, 1, 2, 3, 3, 3, 4, 5});
    return random_.one_in(extents_ == Extents::Unit ? 2 : 10) ? 1 : random_.between(2, 6);
  }

  void draw_ranks() {
    std::vector<size_t> runs;
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      if (!is_free(axis)) continue;
      free_[axis].resize(variant_.axes[axis].min_rank);
      if (variant_.axes[axis].max_rank > variant_.axes[axis].min_rank) runs.push_back(axis);
    }
    int64_t spare = extents_ != Extents::Unit ? random_.between(1, 4)
                    : random_.one_in(2)       ? 0
                                              : random_.between(1, 3);
    for (; spare > 0 && !runs.empty(); --spare) {
      const size_t axis = random_.pick(runs);
      const bool has_room = static_cast<int>(free_[axis].size()) < variant_.axes[axis].max_rank;
      if (has_room && !random_.one_in(4)) free_[axis].push_back(1);
    }
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      const int model = variant_.axes[axis].rank_of;
      if (is_free(axis) && model != kNone) free_[axis].resize(free_[model].size());
    }
  }

  std::vector<double> draw_dims(const AxisInfo& part, bool several) {
    const auto rank = std::max<size_t>(free_[part.whole].size() + (part.inserted ? 1 : 0), 1);
    std::vector<double> dims(rank);
    std::iota(dims.begin(), dims.end(), 0);
    random_.shuffle(dims);
    dims.resize(several ? random_.below(rank + 1) : 1);
    for (double& dim : dims) dim -= random_.one_in(2) ? static_cast<double>(rank) : 0;
    return dims;
  }

  std::vector<double> draw_numbers(int index) {
    const Parameter& parameter = op_.parameters[index];
    const auto selector = std::find(op_.selectors.begin(), op_.selectors.end(), index);
    if (selector != op_.selectors.end()) {
      return {static_cast<double>(variant_.selection[selector - op_.selectors.begin()])};
    }
    if (!parameter.examples.empty()) return random_.pick(parameter.examples);
    for (const AxisInfo& axis : variant_.axes) {
      if (axis.picked_by == index)
        return draw_dims(axis, parameter.kind == ParameterKind::Integers);
    }
    if (parameter.kind == ParameterKind::Flag) return {random_.one_in(2) ? 1.0 : 0.0};
    std::vector<double> numbers = parameter.default_value;
    if (parameter.kind == ParameterKind::Integers && masks_outputs(variant_, index)) {
      for (double& wanted : numbers) wanted = random_.one_in(4) ? 0 : 1;
      return numbers;
    }
    if (parameter.kind == ParameterKind::Real && (!parameter.has_default || !random_.one_in(3))) {
      return {random_.pick<double>({2, 3, 0.5})};
    }
    return parameter.has_default ? numbers
                                 : std::vector{static_cast<double>(random_.between(1, 3))};
  }

  void draw_argument(int index) {
    const Parameter& parameter = op_.parameters[index];
    ArgumentOf<TensorSpec>& argument = arguments_[index];
    if (parameter.kind == ParameterKind::DType || (parameter.optional && random_.one_in(3))) return;
    for (const AxisInfo& axis : variant_.axes) {
      const int dim = index - axis.picked_by;
      if (dim >= 0 && dim < axis.pickers && dim >= std::ssize(free_[axis.whole])) return;
    }
    argument.given = true;
    const bool is_tensor = parameter.kind == ParameterKind::Tensor;
    if (is_tensor) argument.tensors.emplace_back();
    if (is_tensor && !is_item(op_, index)) return;
    for (const double number : draw_numbers(index)) {
      // A whole number that promotes leaves integer tensors as they are.
      const bool is_real =
          (is_tensor || parameter.kind == ParameterKind::Real) &&
          !(parameter.promotes && std::trunc(number) == number && std::isfinite(number));
      argument.numbers.push_back(is_real ? Sym(number) : Sym(static_cast<int64_t>(number)));
    }
  }

  bool apply_style() {
    const std::vector<int64_t*> extents = free_extents();
    if (extents.empty()) return extents_ != Extents::Empty;
    if (extents_ == Extents::Empty) *random_.pick(extents) = 0;
    for (int64_t left = extents_ == Extents::Tails ? random_.between(1, 3) : 0; left > 0; --left) {
      *random_.pick(extents) = random_.pick<int64_t>({7, 9, 15, 16, 17, 31, 33, 64, 67, 131});
    }
    if (extents_ == Extents::Large) grow(extents);
    if (extents_ == Extents::Route) return walk_to_route() && move_to_edges(free_extents());
    return (extents_ != Extents::Edges && extents_ != Extents::Vectors) || move_to_edges(extents);
  }

  /// A power of two times 1, 3, 5 or 7, or one beside it, up to about `most`.
  int64_t edge_extent(double most) {
    const auto factor = random_.pick<int64_t>({1, 1, 1, 3, 3, 5, 7});
    const auto doublings = static_cast<int64_t>(std::log2(most / static_cast<double>(factor)));
    if (extents_ == Extents::Vectors)
      return factor << random_.between(3, std::max<int64_t>(doublings, 3));
    return (factor << random_.between(1, std::max<int64_t>(doublings, 1))) + random_.between(-1, 1);
  }

  /// Draws one extent or attribute anew.
  void take_step() {
    // A device's routes may ask for sums that are long enough for many blocks.
    const double longest = checks_a_device() && random_.one_in(2) ? 1 << 17 : 48;
    const int64_t size = random_.one_in(3)   ? edge_extent(longest)
                         : random_.one_in(2) ? small_extent()
                                             : 1;
    const auto index = static_cast<int>(random_.below(arguments_.size()));
    const auto is_sized_by_it = [&](const AxisInfo& axis) {
      return axis.extent != kNone && variant_.nodes[axis.extent].is<ir::Attribute>() &&
             variant_.nodes[axis.extent].as<ir::Attribute>().parameter == index;
    };
    if (op_.parameters[index].examples.empty()) {
      *random_.pick(free_extents()) = size;
    } else if (op_.parameters[index].kind == ParameterKind::Integer &&
               std::ranges::any_of(variant_.axes, is_sized_by_it)) {
      arguments_[index] = size;
    } else {
      arguments_[index] = {};
      draw_argument(index);
    }
  }

  /// A random walk that never moves away from the route.
  bool walk_to_route() {
    constexpr int kMostSteps = 1000;
    const double excess_per_step = std::min(2e3, 0.4 * work_limit_);
    std::optional<Geometry> found = geometry();
    for (int step = 0; found && step < kMostSteps; ++step) {
      // Some routes need more work than is allowed.
      const auto [unmet, excess] = found->distance;
      if (unmet == 0 && excess <= excess_per_step * step) return true;
      auto before = std::pair(free_, arguments_);
      take_step();
      std::optional<Geometry> next = geometry();
      if (next && next->distance <= found->distance) {
        found = std::move(next);
      } else {
        std::tie(free_, arguments_) = std::move(before);
      }
    }
    return false;
  }

  /// Shares out the work that is allowed among a few extents.
  bool move_to_edges(const std::vector<int64_t*>& extents) {
    std::optional<Geometry> found = geometry();
    if (!found) return false;
    const auto tries = static_cast<int64_t>(std::log2(work_limit_)) - 5;
    for (int64_t left = tries; left > 0 && 2 * found->work < work_limit_; --left) {
      int64_t& extent = *random_.pick(extents);
      const int64_t before = extent;
      const double room = work_limit_ / std::max(found->work, 1.0) * static_cast<double>(before);
      extent = std::max(before, edge_extent(random_.one_in(4) ? room : std::min(room, 160.0)));
      if (std::optional<Geometry> larger = geometry();
          larger && larger->distance == std::pair(0, 0.0)) {
        found = std::move(larger);
      } else {
        extent = before;
      }
    }
    return true;
  }

  /// Of runs of one rank, ops mostly want the second to fit into the others, as an index must.
  void fit_like_runs() {
    std::vector<int> second(free_.size(), kNone);
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      const int model = variant_.axes[axis].rank_of;
      if (!is_free(axis) || model == kNone) continue;
      const bool is_second = second[model] == kNone;
      if (is_second) second[model] = static_cast<int>(axis);
      if (random_.one_in(4)) continue;
      Sizes& larger = free_[is_second ? model : axis];
      for (size_t dim = 0; dim < larger.size(); ++dim) {
        larger[dim] = std::max(larger[dim], free_[second[model]][dim]);
      }
    }
  }

  /// Enlarges a few extents, until a tensor is large or the reference would take too long.
  void grow(const std::vector<int64_t*>& extents) {
    constexpr int kMostSteps = 40;
    std::vector<int64_t*> growing(random_.between(1, 4));
    for (int64_t*& extent : growing) extent = random_.pick(extents);
    for (int step = 0; step < kMostSteps; ++step) {
      int64_t& extent = *random_.pick(growing);
      const int64_t before = std::exchange(extent, 2 * extent + random_.between(0, 1));
      const std::optional<Geometry> found = geometry();
      if (!found) extent = before;
      if (found && found->largest_tensor >= kLargeTensor) return;
    }
  }

  /// The entries of a list differ in any extent, unless they are joined or an attribute sizes them.
  void vary_entry() {
    for (const Slot& slot : variant_.slots) {
      if (slot.joined_along == kNone) continue;
      const AxisInfo& along = variant_.axes[slot.joined_along];
      Sizes& run = free_[along.whole];
      const auto rank = static_cast<int64_t>(run.size());
      if (rank > 0 && !along.inserted)
        run[(arguments_[along.picked_by].numbers[0].integer() + rank) % rank] =
            random_.between(0, 5);
      return;
    }
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      const auto pins = [&](size_t parameter) {
        const int slot = slot_of_parameter(variant_, parameter);
        return !op_.parameters[parameter].list && slot != kNone &&
               contains(variant_.slots[slot].axes(), static_cast<int>(axis));
      };
      bool pinned = variant_.axes[axis].sized_by != kNone;
      for (size_t parameter = 0; parameter < arguments_.size(); ++parameter)
        pinned |= pins(parameter);
      if (pinned) continue;
      for (int64_t& extent : free_[axis]) extent = small_extent();
    }
  }

  /// Binds an op whose only tensors are one for each free axis, and reads the real shapes off it.
  std::optional<Geometry> geometry() {
    OpDescriptor probe{.name = op_.name, .parameters = op_.parameters};
    Variant axes_only{.axes = variant_.axes, .nodes = variant_.nodes};
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      const int sized_by = variant_.axes[axis].sized_by;
      if (sized_by != kNone) arguments_[sized_by] = free_[axis];
    }
    SpecArguments arguments = arguments_;
    for (size_t axis = 0; axis < free_.size(); ++axis) {
      const AxisInfo& info = variant_.axes[axis];
      if (!is_free(axis) || info.sized_by != kNone) continue;
      Term term{.axes = {static_cast<int>(axis)}};
      if (info.picked != kNone) term.axes.push_back(info.picked);
      axes_only.slots.push_back(
          {.name = info.name, .shape = {term}, .parameter = static_cast<int>(arguments.size())});
      probe.parameters.push_back({.name = info.name});
      arguments.emplace_back(TensorSpec{.shape = {free_[axis].begin(), free_[axis].end()}});
    }
    try {
      return measure(Binding(probe, axes_only, arguments, 0, DType::F32));
    } catch (const Error&) {
      return {};
    }
  }

  [[nodiscard]] std::optional<Geometry> measure(const Binding& binding) const {
    Geometry found{std::vector<Sizes>(arguments_.size())};
    for (const Slot& slot : variant_.slots) {
      if (slot.role > Role::Output) continue;
      const Sizes shape = to_sizes(binding.shape(slot));
      if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; }))
        return {};
      if (slot.parameter != kNone) found.shapes[slot.parameter] = shape;
      found.largest_tensor = std::max(found.largest_tensor, element_count(shape));
    }
    found.work = reference_work(variant_, binding);
    if (extents_ == Extents::Route) {
      found.distance = {distance_to_route(variant_, binding, route_),
                        std::max(found.work - work_limit_, 0.0)};
    } else if (found.work > work_limit_) {
      return {};
    }
    return found;
  }

  void shrink_for_broadcast(Sizes& shape) {
    if (random_.one_in(2))
      shape.erase(shape.begin(), shape.begin() + random_.between(0, std::ssize(shape)));
    for (int64_t& extent : shape) extent = random_.one_in(3) ? 1 : extent;
  }

  SpecArguments with_tensors(const std::vector<Geometry>& geometries) {
    SpecArguments arguments = arguments_;
    // One tensor that may broadcast stays whole, or else the sample would shrink.
    AxisSet spanned = 0;
    for (const Slot& slot : variant_.slots) {
      if (slot.parameter != kNone && !slot.broadcasts) spanned |= slot.axes();
    }
    std::vector<size_t> order(arguments.size());
    std::iota(order.begin(), order.end(), 0);
    random_.shuffle(order);
    for (const size_t parameter : order) {
      ArgumentOf<TensorSpec>& argument = arguments[parameter];
      if (argument.tensors.empty()) continue;
      const int slot = slot_of_parameter(variant_, parameter);
      argument.tensors.resize(op_.parameters[parameter].list ? geometries.size() : 1);
      for (size_t entry = 0; entry < argument.tensors.size(); ++entry) {
        if (slot == kNone) {
          if (entry > 0)
            argument.numbers.emplace_back(draw_numbers(static_cast<int>(parameter)).at(0));
          continue;
        }
        const Slot& info = variant_.slots[slot];
        Sizes shape = geometries[entry].shapes[parameter];
        const bool needed = !is_subset(info.axes(), spanned) && extents_ != Extents::Small;
        if (info.broadcasts && !needed && random_.one_in(2)) shrink_for_broadcast(shape);
        spanned |= info.axes();
        argument.tensors[entry].shape.assign(shape.begin(), shape.end());
      }
    }
    return arguments;
  }

  const LoadedOp& op_;
  const Variant& variant_;
  Extents extents_;
  NodeId route_;
  double work_limit_;
  Random& random_;
  SpecArguments arguments_;  ///< A tensor here only marks that the argument is given.
  std::vector<Sizes> free_;  ///< By axis. A split run holds all of its dimensions.
};

}  // namespace

double reference_work(const Variant& variant, const Binding& entry) {
  std::vector<double> lengths(variant.axes.size(), 1);
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    for (const Sym& extent : entry.extents(static_cast<int>(axis)))
      lengths[axis] *= extent.is_constant() ? extent.real() : 1;
  }
  const auto points = [&](AxisSet axes) {
    double product = 1;
    for (; axes != 0; axes &= axes - 1) product *= lengths[std::countr_zero(axes)];
    return product;
  };
  double work = 0;
  for (const Slot& slot : variant.slots) {
    if (slot.role <= Role::Output) work = std::max(work, points(slot.axes()));
  }
  const std::vector<double> costs = costs_of_points(variant);
  for (size_t id = 0; id < costs.size(); ++id) {
    const Node& node = variant.nodes[id];
    work = std::max(
        {work, costs[id] * points(node.axes), kCostOfTerm * points(node.uniform ? 0 : node.over)});
  }
  return work;
}

std::optional<SpecArguments> draw_shapes(const LoadedOp& op, const Variant& variant,
                                         Extents extents, double effort, Random& random,
                                         NodeId route) {
  return ShapeDrawer(op, variant, extents, effort, random, route).draw();
}

}  // namespace halograd::check
