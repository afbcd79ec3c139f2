#include "schedules/schedule.h"

#include "schedules/cpu/schedules.h"
#include "schedules/gpu/grid.h"

namespace halograd::internal {
namespace {

Halide::Pipeline schedule_for_gpu(Lowering& lowering) {
  switch (lowering.kernel().pattern) {
    case Pattern::Window:
      gpu::schedule_windows(lowering);
      break;
    case Pattern::RowFused:
    case Pattern::RowReduce:
    case Pattern::ColumnReduce:
      gpu::schedule_reductions(lowering);
      break;
    case Pattern::Contraction:
    case Pattern::SplitContraction:
      gpu::schedule_contraction(lowering);
      break;
    case Pattern::Scatter:
      gpu::schedule_scatter(lowering);
      break;
    case Pattern::Scan:
      gpu::schedule_scan(lowering);
      break;
    case Pattern::Recurrence:
      gpu::schedule_recurrence(lowering);
      break;
    case Pattern::PlainHalide:
      schedule_plain(lowering, gpu::spread_pure_vars);
      break;
    default:
      gpu::schedule_serially(lowering);
  }
  Halide::Pipeline pipeline = lowering.pipeline();
  // A warp would run all parts of a partitioned loop.
  never_partition(pipeline);
  return pipeline;
}

}  // namespace

Halide::Pipeline schedule_kernel(Lowering& lowering) {
  if (lowering.is_for_gpu()) return schedule_for_gpu(lowering);
  switch (lowering.kernel().pattern) {
    case Pattern::Elementwise:
      schedule_elementwise(lowering);
      break;
    case Pattern::Window:
      schedule_window(lowering);
      break;
    case Pattern::RowFused:
      schedule_fused_rows(lowering);
      break;
    case Pattern::RowReduce:
    case Pattern::ColumnReduce:
      schedule_reductions(lowering);
      break;
    case Pattern::Contraction:
    case Pattern::SplitContraction:
      schedule_contraction(lowering);
      break;
    case Pattern::Dots:
      schedule_dots(lowering);
      break;
    case Pattern::Winograd:
      schedule_winograd(lowering);
      break;
    case Pattern::Phases:
      schedule_phases(lowering);
      break;
    case Pattern::Depthwise:
      schedule_depthwise(lowering);
      break;
    case Pattern::Scatter:
      schedule_scatter(lowering);
      break;
    case Pattern::Scan:
      schedule_scan(lowering);
      break;
    case Pattern::Recurrence:
      schedule_recurrence(lowering);
      break;
    case Pattern::Fallback:
      schedule_fallback(lowering);
      break;
    case Pattern::OwnSchedule:
      schedule_as_written(lowering);
      break;
    case Pattern::PlainHalide:
      schedule_plain(lowering);
      break;
  }
  return lowering.pipeline();
}

}  // namespace halograd::internal
