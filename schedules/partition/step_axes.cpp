#include "schedules/partition/step_axes.h"

#include <algorithm>
#include <bit>

namespace halograd::internal {
namespace {

/// Three loops let any two operands broadcast against each other without a copy, up to rank 3.
constexpr size_t kElementwiseLoops = 3;

}  // namespace

StepAxes::StepAxes(const Definition& definition, const std::vector<int>& writes)
    : definition_(definition), writes_(writes) {
  std::vector<NodeId> roots;
  roots.reserve(writes.size());
  for (const int slot : writes) roots.push_back(slot_at(slot).value);
  for (const NodeId id : graph().reachable(roots)) {
    const Node node = graph()[id];
    if (node.uniform) continue;
    nodes_.push_back(id);
    separate(node.axes);
    separate(node.over);
    if (node.is<ir::Load>()) slots_.push_back(node.as<ir::Load>().slot);
    if (node.is<ir::Plain>()) add_plain(definition.plain_functions[node.as<ir::Plain>().algorithm]);
    if (node.is<ir::Coordinate>()) indexed_ |= node.axes;
    if (!node.is<ir::Reduce>()) indexed_ |= node.over;
    // The order of a scatter's additions must not depend on strides.
    if (node.is<ir::Scatter>()) indexed_ |= summed_axes(graph(), node);
  }
  slots_.insert(slots_.end(), writes.begin(), writes.end());
  for (const int slot : writes) separate(slot_at(slot).axes());
  for (const int axis : members(indexed_)) separate(axis_bit(axis));
  std::map<int, AxisSet> stretches;
  for (const int axis : members(all())) stretches[axis_at(axis).stretch] |= axis_bit(axis);
  stretches.erase(kNone);
  for (const auto& [number, axes] : stretches) separate(axes);
}

/// Plain Halide sees each axis as one Var.
void StepAxes::add_plain(const PlainFunction& function) {
  plain_ = &function;
  for (const int axis : function.result_axes) indexed_ |= axis_bit(axis);
  for (const std::vector<int>& operand : function.operand_axes) {
    for (const int axis : operand) indexed_ |= axis_bit(axis);
  }
}

void StepAxes::separate(AxisSet axes) {
  std::vector<AxisSet> refined;
  AxisSet unseen = axes;
  for (const AxisSet known : classes_) {
    refined.insert(refined.end(), {known & axes, known & ~axes});
    unseen &= ~known;
  }
  refined.push_back(unseen);
  std::erase(refined, 0);
  classes_ = std::move(refined);
}

bool StepAxes::reads_its_result() const { return std::ranges::count(slots_, writes_[0]) > 1; }

Loop StepAxes::loop_for(int axis) const {
  const auto has_axis = [&](AxisSet axes) { return contains(axes, axis); };
  return {*std::find_if(classes_.begin(), classes_.end(), has_axis), contains(indexed_, axis)};
}

AxisSet StepAxes::iterated() const {
  AxisSet stored = 0;
  for (const int slot : slots_) stored |= slot_at(slot).axes();
  AxisSet widest = 0;
  const auto consider = [&](AxisSet axes) {
    if (std::popcount(axes & stored) > std::popcount(widest)) widest = axes & stored;
  };
  for (const int slot : writes_) consider(slot_at(slot).axes());
  for (const NodeId id : nodes_) {
    if (graph()[id].is<ir::Reduce>()) consider(graph()[id].axes | graph()[id].over);
  }
  return widest;
}

int StepAxes::slot_covering(AxisSet axes) const {
  const auto fit = [&](int slot) {
    const AxisSet own = slot_at(slot).axes();
    return std::pair(std::popcount(own & axes), -std::popcount(own & ~axes));
  };
  return *std::max_element(slots_.begin(), slots_.end(),
                           [&](int a, int b) { return fit(a) < fit(b); });
}

bool StepAxes::outgrows_its_slots() const {
  return !definition_.keeps_forward_whole &&
         !is_subset(iterated(), slot_at(slot_covering(iterated())).axes());
}

int StepAxes::slot_of_pairs() const {
  const auto pairs = std::ranges::find_if(
      slots_, [&](int slot) { return definition_.outgrows_inputs(slot_at(slot).axes()); });
  return outgrows_its_slots() && pairs != slots_.end() ? *pairs : kNone;
}

bool StepAxes::has_channels(int slot) const {
  const std::vector<Term>& shape = slot_at(slot).shape;
  if (shape.size() < 3 || shape[1].kind == Term::Kind::Ones) return false;
  const AxisInfo& second = axis_at(shape[1].axes[0]);
  return second.min_rank == 1 && second.max_rank == 1 && !contains(indexed_, shape[1].axes[0]);
}

Order StepAxes::order_of(int slot, bool channels_last, bool picked_inside) const {
  std::vector<Term> shape = slot_at(slot).shape;
  if (channels_last && has_channels(slot)) std::rotate(&shape[1], &shape[2], &shape.back() + 1);
  Order order;
  for (auto term = shape.rbegin(); term != shape.rend(); ++term) {
    if (term->kind == Term::Kind::Ones) continue;
    if (term->kind == Term::Kind::Product || term->axes.size() == 1) {
      order.insert(order.end(), term->axes.rbegin(), term->axes.rend());
      continue;
    }
    const int inner = term->axes[picked_inside ? 1 : 0];
    order.insert(order.end(), {inner, term->axes[picked_inside ? 0 : 1]});
    if (axis_at(inner).max_rank > 1 && !contains(indexed_, inner)) order.push_back(inner);
  }
  return order;
}

AxisSet StepAxes::append_missing(std::vector<Loop>& loops, const Order& order, AxisSet axes) const {
  Order candidates = order;
  const std::vector<int> rest = members(axes);
  candidates.insert(candidates.end(), rest.rbegin(), rest.rend());
  AxisSet added = 0;
  for (const int axis : candidates) {
    const auto has_axis = [&](const Loop& loop) { return contains(loop.axes, axis); };
    if (contains(axes, axis) && std::none_of(loops.begin(), loops.end(), has_axis)) {
      added |= axis_bit(static_cast<int>(loops.size()));
      loops.push_back(loop_for(axis));
    }
  }
  return added;
}

AxisSet StepAxes::all() const {
  AxisSet axes = 0;
  for (const AxisSet known : classes_) axes |= known;
  return axes;
}

std::vector<Loop> StepAxes::loops_for(const Order& order) const {
  std::vector<Loop> loops;
  for (const int axis : order) {
    const Loop loop = loop_for(axis);
    if (loops.empty() || loops.back().axes != loop.axes) loops.push_back(loop);
  }
  append_missing(loops, {}, all());
  if (loops.empty()) loops.emplace_back();
  const bool reduces = std::any_of(nodes_.begin(), nodes_.end(),
                                   [&](NodeId id) { return graph()[id].is<ir::Reduce>(); });
  if (loops.size() == 1 && !reduces && indexed_ == 0) loops.resize(kElementwiseLoops, loops[0]);
  return loops;
}

void finish_form(KernelGraph& form, Pattern pattern, int lead) {
  form.pattern = pattern;
  Kernel& kernel = form.kernel;
  kernel.pattern = pattern_name(pattern);
  for (size_t buffer = 0; buffer < kernel.buffers.size(); ++buffer) {
    if (kernel.buffers[buffer].slot == lead) kernel.lead = static_cast<int>(buffer);
  }
  kernel.lookups = 0;
  for (const NodeId id : form.nodes_of<ir::Gather, ir::Scatter>()) {
    const auto differs_by_lane = [&](const auto& index) {
      return contains(form.graph[index.second].axes, 0) && reads_data(form.graph, index.second);
    };
    const Node node = form.graph[id];
    if (std::ranges::any_of(indices_of(node), differs_by_lane)) ++kernel.lookups;
    // Along its own axis a scatter has no vectors, so it computes its terms one by one too.
    if (node.is<ir::Scatter>() && contains(node.over, 0))
      kernel.lookups += form.graph[node.args[0]].is<ir::Load>() ? 1 : 2;
  }
  kernel.in_place = pattern == Pattern::Elementwise && form.output_groups().size() == 1 &&
                    form.nodes_of<ir::Gather>().empty() &&
                    form.nodes_of<ir::Scatter, ir::Adjoint>().empty();
}

}  // namespace halograd::internal
