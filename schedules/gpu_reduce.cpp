// Reductions along rows and across them. Fused rows go through all their levels in one launch, and
// any other stage is split across blocks if it has few items.
#include "schedules/gpu_forms.h"
#include "schedules/gpu_teams.h"

namespace halograd::internal::gpu {
namespace {

/// Gives whether it wrote the output.
bool reduce_in_splits(Lowering& lowering, const Stage& stage, bool is_last) {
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
  return combine_splits(lowering, stage, partials, teams.splits(), is_last);
}

/// Likewise.
bool reduce_fused(Lowering& lowering, const std::vector<Stage>& levels, bool is_last) {
  const Items terms(lowering, levels[0].over, vector_lanes(lowering));
  Teams teams(lowering, Items(lowering, levels[0].axes, 1), terms.count(), true, false);
  Stage all{NodeKind::Reduce, levels[0].axes, levels[0].over};
  std::vector<Expr> totals;
  for (const Stage& level : levels) {
    const std::vector<Expr> values = teams.reduce(level, terms);
    lowering.provide(level.nodes, values);
    all.nodes = joined(all.nodes, level.nodes);
    totals = joined(totals, values);
  }
  const std::vector<std::vector<int>> groups = lowering.kernel().output_groups();
  if (!is_last || groups.size() > 1 ||
      lowering.kernel().loops_of(groups[0][0]) != (all.axes | all.over)) {
    return deliver(lowering, all, teams, totals, is_last);
  }
  Point point = teams.point();
  terms.place(point, teams.term(turn()));
  teams.grid().write(
      lowering.declare_output(groups[0]),
      {lowering.position(groups[0][0], point), lowering.results(groups[0], point),
       teams.has_item() && teams.term(turn()) < terms.count(), terms.lanes(), teams.turns()});
  return true;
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
  bool is_written = !levels.empty() && reduce_fused(lowering, levels, others.empty());
  for (const Stage& stage : others)
    is_written = reduce_in_splits(lowering, stage, &stage == &others.back());
  if (is_written) return;
  for (const std::vector<int>& group : kernel.output_groups()) write_output(lowering, group);
}

}  // namespace halograd::internal::gpu
