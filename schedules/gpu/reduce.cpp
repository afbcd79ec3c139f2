// Reductions along rows and across them. Fused rows go through all their levels in one launch, and
// any other stage is split across blocks if it has few items.
#include "schedules/gpu/teams.h"
#include "schedules/partition/gpu_forms.h"

namespace halograd::internal::gpu {
namespace {

void reduce_in_splits(Lowering& lowering, const Stage& stage, bool is_last) {
  // More would outgrow the shared memory that all devices have.
  constexpr size_t kMostVectorsOfItems = 2;
  const auto is_real = [&](NodeId id) { return lowering.graph()[id].type == ValueType::Real; };
  const bool fits =
      stage.nodes.size() * lowering.knobs().block_threads <= kMostVectorsOfItems * 256 &&
      std::ranges::all_of(stage.nodes, is_real);
  const Items terms(lowering, stage.over, vector_lanes(lowering));
  Teams teams(lowering, Items(lowering, stage.axes, fits ? vector_lanes(lowering) : 1),
              terms.count(), !contains(stage.axes, 0), true);
  const std::vector<Expr> values = teams.reduce(stage, terms);
  const Func partials =
      device_array(joined(extents_of(lowering, stage.axes), {teams.splits()}), values);
  teams.grid().write(partials, {joined(teams.point().along(stage.axes), {teams.split()}), values,
                                teams.leads(), teams.lanes()});
  combine_splits(lowering, stage, partials, teams.splits(), is_last);
}

/// Whether the output group is as large as the stage's terms, and needs no other reductions.
bool follows_from(const KernelGraph& kernel, const std::vector<int>& group, const Stage& stage) {
  std::vector<NodeId> values;
  values.reserve(group.size());
  for (const int buffer : group) values.push_back(kernel.values[buffer]);
  const auto is_other = [&](NodeId id) {
    return kernel.graph[id].is<ir::Reduce>() && std::ranges::count(stage.nodes, id) == 0;
  };
  return kernel.loops_of(group[0]) == (stage.axes | stage.over) &&
         std::ranges::none_of(kernel.graph.reachable(values), is_other);
}

void reduce_fused(Lowering& lowering, const std::vector<Stage>& levels, bool is_last) {
  const Items terms(lowering, levels[0].over, vector_lanes(lowering));
  Teams teams(lowering, Items(lowering, levels[0].axes, 1), terms.count(), true, false);
  Stage all{Stage::Kind::Reduce, levels[0].axes, levels[0].over};
  std::vector<Expr> totals;
  for (const Stage& level : levels) {
    const std::vector<Expr> values = teams.reduce(level, terms);
    lowering.provide(level.nodes, values);
    all.nodes = joined(all.nodes, level.nodes);
    totals = joined(totals, values);
  }
  for (const std::vector<int>& group : lowering.kernel().output_groups()) {
    if (!follows_from(lowering.kernel(), group, all)) continue;
    Point point = teams.point();
    terms.place(point, teams.term(turn()));
    teams.grid().write(
        lowering.declare_output(group),
        {lowering.position(group[0], point), lowering.results(group, point),
         teams.has_item() && teams.term(turn()) < terms.count(), terms.lanes(), teams.turns()});
  }
  deliver(lowering, all, teams, totals, is_last);
}

}  // namespace

void schedule_reductions(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<NodeId> fused =
      kernel.pattern == Pattern::RowFused ? fused_reductions(kernel) : std::vector<NodeId>();
  std::vector<Stage> levels;
  std::vector<Stage> others;
  place_stages(lowering, [&](const Stage& stage) {
    Stage within = stage;
    Stage beyond = stage;
    std::erase_if(within.nodes, [&](NodeId id) { return std::ranges::count(fused, id) == 0; });
    std::erase_if(beyond.nodes, [&](NodeId id) { return std::ranges::count(fused, id) != 0; });
    if (!within.nodes.empty()) levels.push_back(within);
    if (!beyond.nodes.empty()) others.push_back(beyond);
  });
  if (!levels.empty()) reduce_fused(lowering, levels, others.empty());
  for (const Stage& stage : others) reduce_in_splits(lowering, stage, &stage == &others.back());
  for (const std::vector<int>& group : unwritten_groups(lowering)) write_output(lowering, group);
}

}  // namespace halograd::internal::gpu
