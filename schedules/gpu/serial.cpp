// A thread for each vector of an output or of a stage, which takes all its terms in order. That is
// the schedule of elementwise work and of windows, and the fallback for other reductions.
#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {
namespace {

std::vector<Expr> reduce_in_thread(Lowering& lowering, const Stage& stage, const Grid& grid,
                                   const Point& point, int lanes) {
  const std::vector<Var> args{lane(), thread(), block()};
  const Func running = reduce_in_order(lowering, stage, point, args);
  keep_in_registers(running, grid.each_thread(), lanes);
  return parts(running(args));
}

}  // namespace

void schedule_windows(Lowering& lowering) {
  const auto reduce_windows = [&](const Grid& grid, const Point& point, int lanes) {
    place_stages(lowering, [&](const Stage& stage) {
      lowering.provide(stage.nodes, reduce_in_thread(lowering, stage, grid, point, lanes));
    });
  };
  write_output(lowering, lowering.kernel().output_groups()[0], reduce_windows);
}

void schedule_serially(Lowering& lowering) {
  place_stages(lowering, [&](const Stage& stage) {
    const Items items(lowering, stage.axes, 1);
    Grid grid(lowering, items);
    const Point point = items.at(grid.item());
    write_stage(lowering, stage, grid,
                {point.along(stage.axes), reduce_in_thread(lowering, stage, grid, point, 1),
                 grid.item() < items.count()});
  });
  for (const std::vector<int>& group : lowering.kernel().output_groups())
    write_output(lowering, group);
}

}  // namespace halograd::internal::gpu
