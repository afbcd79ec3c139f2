// Right for any graph, and slow: each reduction is a serial loop in the order of its axes.
#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

/// It seldom runs, so it is kept small: one element at a time, with nothing stored in between.
void schedule_repair(Lowering& lowering) {
  const NodeId sum = lowering.kernel().nodes_of<ir::Reduce>().at(0);
  const Node node = lowering.graph()[sum];
  Func running = reduce_in_order(lowering, {Stage::Kind::Reduce, node.axes, node.over, {sum}},
                                 Lowering::point(node.axes));
  lowering.provide({sum}, running);
  Func output = lowering.define_output(lowering.kernel().output_groups()[0]);
  const std::vector<Var> loops = Lowering::vars(node.axes);
  output.parallel(loops.back()).never_partition_all();
  running.compute_at(output, loops.front()).update().never_partition_all();
}

}  // namespace

void schedule_fallback(Lowering& lowering) {
  if (lowering.kernel().repairs) return schedule_repair(lowering);
  for (const Stage& stage : find_stages(lowering.kernel())) {
    if (stage.kind != Stage::Kind::Reduce) {
      compute_up_front(lowering, stage);
      continue;
    }
    Func running = reduce_in_order(lowering, stage, Lowering::point(stage.axes));
    lowering.compute_whole(running, stage.axes);
    running.update().never_partition_all();
    if (stage.axes != 0) running.update().parallel(Lowering::vars(stage.axes).back());
    lowering.provide(stage.nodes, running);
  }
  write_outputs(lowering);
}

}  // namespace halograd::internal
