// A task takes a slab of lines through all steps, with its lanes across the lines.
#include <bit>

#include "schedules/cpu/schedules.h"

namespace halograd::internal {

void schedule_recurrence(Lowering& lowering) {
  constexpr auto kAnySize = Halide::TailStrategy::GuardWithIf;
  constexpr int kNarrowestSlab = 64;
  const KernelGraph& kernel = lowering.kernel();
  const Node node = kernel.graph[kernel.nodes_of<ir::Recurrence>()[0]];
  for (const Stage& stage : find_stages(kernel)) compute_up_front(lowering, stage);

  Func output = lowering.declare_output(kernel.output_groups()[0]);
  const std::vector<int> loops = members(node.axes);
  Point point;
  std::vector<Var> inside, outside;
  for (size_t dim = 0; dim < loops.size(); ++dim) {
    const Var var = output.args()[dim];
    point.at[loops[dim]] = var;
    if (axis_bit(loops[dim]) < node.over) inside.push_back(var);
    if (axis_bit(loops[dim]) > node.over) outside.push_back(var);
  }
  const Halide::RDom step(0, lowering.extent(std::countr_zero(node.over)), "step");
  define_step(lowering, output, point, step);

  Halide::Stage update = output.update();
  const Var lane("lane"), slab("slab");
  const int lanes = lowering.knobs().lanes;
  std::vector<Halide::VarOrRVar> order{lane};
  if (!inside.empty()) {
    // Wide slabs read memory in order, but each thread needs one.
    const Expr share = ceil_div(lowering.size(node.axes & ~node.over), lowering.threads());
    const Expr wanted = clamp(share, kNarrowestSlab, lowering.knobs().task_elements / 8);
    const Expr each =
        inside.size() == 1 ? lanes : max(1, lowering.size(node.axes & (node.over / 2 - 1)));
    update.split(inside[0], inside[0], lane, lanes, kAnySize).vectorize(lane);
    update.split(inside.back(), slab, inside.back(), lowering.once(ceil_div(wanted, each)),
                 kAnySize);
    order.insert(order.end(), inside.begin(), inside.end());
    outside.insert(outside.begin(), slab);
  } else if (!outside.empty()) {
    // Each lane has cache lines of its own, and more would evict each other at strides of 4 KiB.
    update.split(outside[0], outside[0], lane, std::min(lanes, 4), kAnySize).vectorize(lane);
  }
  if (!outside.empty()) {
    order.emplace_back(step.x);
    order.insert(order.end(), outside.begin(), outside.end());
    fuse_into_tasks(update.reorder(order), outside, Var("task"));
  }
  update.never_partition_all();
}

}  // namespace halograd::internal
