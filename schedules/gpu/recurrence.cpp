// A thread takes a line through all its steps.
#include <bit>

#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {

void schedule_recurrence(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  const Node node = kernel.graph[kernel.nodes_of<ir::Recurrence>()[0]];
  const Items lines(lowering, node.axes & ~node.over, 1);
  const int threads = lowering.knobs().block_threads;
  Halide::RDom r({{0, lowering.extent(std::countr_zero(node.over))},
                  {0, threads},
                  {0, lowering.once(ceil_div(lines.count(), threads))}},
                 "grid");
  const Expr line = r[2] * threads + r[1];
  r.where(line < lines.count());
  Func output = lowering.declare_output(kernel.output_groups()[0]);
  define_step(lowering, output, lines.at(line), r[0]);
  output.update().allow_race_conditions().gpu_blocks(r[2]).gpu_threads(r[1]);
}

}  // namespace halograd::internal::gpu
