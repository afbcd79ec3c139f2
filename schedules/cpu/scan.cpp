// Running sums, in f64. A task takes whole lines along the scanned loop.
#include <bit>

#include "schedules/cpu/schedules.h"

namespace halograd::internal {

void schedule_scan(Lowering& lowering) {
  using Halide::TailStrategy;
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<int> group = kernel.output_groups()[0];
  const NodeId id = kernel.values[group[0]];
  const Node node = kernel.graph[id];
  for (const Stage& stage : find_stages(kernel)) compute_up_front(lowering, stage);

  const int along = std::countr_zero(node.over);
  const Expr length = lowering.extent(along);
  const std::vector<Var> args = Lowering::vars(node.axes);
  Point point = Lowering::point(node.axes);
  const Expr term = lowering.value(node.args[0], point);
  Func running("running");
  running(args) = cast(term.type().with_bits(64), term);

  const Halide::RDom step(1, max(length - 1, 0));
  Point here = Lowering::point(node.axes);
  Point before = here;
  const bool reversed = node.as<ir::Scan>().reversed;
  here.at[along] = reversed ? length - 1 - step : Expr(step);
  before.at[along] = here.at[along] + (reversed ? 1 : -1);
  running(here.along(node.axes)) =
      wrapping(running(here.along(node.axes)), running(before.along(node.axes)), std::plus());
  lowering.provide({id}, running);
  Func output = lowering.define_output(group);

  const Var first = Lowering::var(0);
  const Var lane("lane");
  const Var task("task");
  const int lanes = lowering.knobs().lanes;
  std::vector<Var> outer = Lowering::vars(node.axes & ~node.over);
  output.split(first, vector_loop(), lane, lanes, TailStrategy::GuardWithIf).vectorize(lane);
  running.vectorize(first, lanes, TailStrategy::GuardWithIf).never_partition_all();
  if (along != 0) {
    const Var slab("slab");
    output.split(vector_loop(), slab, vector_loop(), lowering.knobs().accumulators,
                 TailStrategy::GuardWithIf);
    outer[0] = slab;
    output.reorder(joined<Halide::VarOrRVar>({lane, vector_loop(), Lowering::var(along)},
                                             {outer.begin(), outer.end()}));
    running.update().reorder(first, step).vectorize(first, lanes, TailStrategy::GuardWithIf);
  }
  running.update().never_partition_all();
  if (outer.empty()) {
    running.compute_root();
  } else {
    fuse_into_tasks(output, outer, task);
    running.compute_at(output, task);
  }
  output.never_partition_all();
}

}  // namespace halograd::internal
