// Softmax, norms and their gradients: one pass over memory. Each task takes a block of rows through
// all its statistics and outputs while the block is in cache.
#include <algorithm>
#include <bit>

#include "schedules/stages.h"

namespace halograd::internal {
namespace {

/// The transcendentals over all of `loops` that more than one pass over a row needs, as softmax's
/// exponentials are. The inner ones of a chain are left out.
std::vector<NodeId> worth_keeping(const KernelGraph& kernel, const std::vector<Stage>& stages,
                                  AxisSet loops) {
  const Graph& graph = kernel.graph;
  std::vector<std::vector<NodeId>> passes{kernel.values};
  for (const Stage& stage : stages) {
    if (stage.kind != NodeKind::Reduce) continue;
    std::vector<NodeId>& terms = passes.emplace_back();
    for (const NodeId id : stage.nodes) terms.push_back(graph[id].args[0]);
  }
  std::map<NodeId, int> uses;
  for (std::vector<NodeId>& pending : passes) {
    std::set<NodeId> seen{kNone};
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      const Node node = graph[id];
      if (node.kind != NodeKind::Map || node.axes != loops) continue;
      if (node.primitive == Primitive::Exp || node.primitive == Primitive::Function) {
        ++uses[id];
      } else {
        pending.insert(pending.end(), node.args.begin(), node.args.end());
      }
    }
  }
  std::vector<NodeId> kept;
  for (const auto& [id, count] : uses) {
    if (count > 1) kept.push_back(id);
  }
  return kept;
}

/// The passes read whole vectors of it, which may overhang the row.
Func keep(Lowering& lowering, NodeId id) {
  const AxisSet loops = lowering.graph()[id].axes;
  Point point = Lowering::point(loops);
  point.guard = Lowering::var(0) < lowering.extent(0);
  point.guarded = 1;
  Func kept("kept");
  kept(Lowering::vars(loops)) = lowering.value(id, point);
  lowering.provide({id}, kept);
  return kept;
}

}  // namespace

void schedule_fused_rows(Lowering& lowering) {
  using Halide::TailStrategy;
  const KernelGraph& kernel = lowering.kernel();
  const Knobs& knobs = lowering.knobs();
  const std::vector<Stage> stages = find_stages(kernel);
  const Stage& first_row_stage = *std::find_if(
      stages.begin(), stages.end(),
      [](const Stage& stage) { return stage.kind == NodeKind::Reduce && contains(stage.over, 0); });
  const AxisSet rows = first_row_stage.axes;
  const AxisSet columns = first_row_stage.over;
  const int row_loop = std::countr_zero(rows);
  const Var row_var = Lowering::var(row_loop);
  const bool sums_columns = std::any_of(stages.begin(), stages.end(), [&](const Stage& stage) {
    return stage.kind == NodeKind::Reduce && stage.over == rows;
  });

  Expr block_rows = knobs.row_block_elements;
  for (const int loop : members(columns)) block_rows /= max(1, lowering.extent(loop));
  block_rows = clamp(block_rows, sums_columns ? knobs.column_block_rows : 1, 256);
  const Var block("block");
  const Var row("row");
  const Var lane("lane");

  std::vector<Func> per_block;
  std::vector<Func> beside_main;
  std::vector<Func> kept_rows;
  std::vector<NodeId> to_keep =
      columns == 1 ? worth_keeping(kernel, stages, rows | columns) : std::vector<NodeId>{};
  for (const Stage& stage : stages) {
    const auto is_needed = [&](NodeId id) {
      const std::vector<NodeId> below = kernel.graph.reachable(stage.nodes);
      return std::binary_search(below.begin(), below.end(), id);
    };
    for (const NodeId id : to_keep) {
      if (!is_needed(id)) continue;
      kept_rows.push_back(keep(lowering, id));
    }
    std::erase_if(to_keep, is_needed);
    if (stage.kind == NodeKind::Reduce && stage.axes == rows) {
      per_block.push_back(reduce_whole_rows(lowering, stage));
      lowering.provide(stage.nodes, per_block.back());
    } else if (stage.kind == NodeKind::Reduce) {
      Func partials = partial_columns(lowering, stage, block_rows, block);
      const Expr blocks = ceil_div(lowering.extent(row_loop), block_rows);
      lowering.provide(stage.nodes, Accumulator(lowering, stage).total(partials, {blocks}));
      beside_main.push_back(partials);
    } else if (stage.axes == rows) {
      per_block.push_back(define_map_stage(lowering, stage));
    } else if ((stage.axes & rows) == 0) {
      compute_up_front(lowering, stage);
    }
  }

  Func main;
  for (const std::vector<int>& group : kernel.output_groups()) {
    const AxisSet loops = kernel.loops_of(group[0]);
    Func output = lowering.define_output(group);
    if ((loops & rows) == 0) {
      vectorize_and_spread(lowering, output, loops, knobs.lanes);
      continue;
    }
    output.split(row_var, block, row, block_rows, TailStrategy::GuardWithIf);
    if (loops == rows) {
      beside_main.push_back(output);
      continue;
    }
    const std::vector<Var> order = joined(Lowering::vars(columns), {row, block});
    output.reorder({order.begin(), order.end()})
        .split(Lowering::var(0), vector_loop(), lane, knobs.lanes * knobs.elementwise_vectors,
               TailStrategy::GuardWithIf)
        .vectorize(lane);
    main = output;
  }
  main.parallel(block).never_partition_all();
  for (Func func : beside_main) {
    func.parallel(block).never_partition_all();
    func.compute_with(main, block);
  }
  for (Func func : kept_rows) {
    func.compute_at(main, block)
        .store_in(Halide::MemoryType::Stack)
        .vectorize(Lowering::var(0), knobs.lanes, TailStrategy::RoundUp)
        .never_partition_all();
  }
  for (Func func : per_block) {
    func.compute_at(main, block).store_in(Halide::MemoryType::Stack).bound_storage(row_var, 256);
    func.never_partition_all();
  }
}

}  // namespace halograd::internal
