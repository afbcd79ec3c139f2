// The CPU's schedule for each pattern, and the parts that they take from each other.
#pragma once

#include "schedules/lowering/stages.h"

namespace halograd::internal {

void schedule_elementwise(Lowering& lowering);
void schedule_window(Lowering& lowering);
void schedule_fused_rows(Lowering& lowering);
void schedule_reductions(Lowering& lowering);
void schedule_contraction(Lowering& lowering);
void schedule_dots(Lowering& lowering);
void schedule_winograd(Lowering& lowering);
void schedule_phases(Lowering& lowering);
void schedule_depthwise(Lowering& lowering);
void schedule_scatter(Lowering& lowering);
void schedule_scan(Lowering& lowering);
void schedule_recurrence(Lowering& lowering);
void schedule_fallback(Lowering& lowering);
void schedule_as_written(Lowering& lowering);

/// Reduces one whole row after another, for a stage that does not keep the innermost loop.
Func reduce_whole_rows(Lowering& lowering, const Stage& stage);

/// Computes a stage of reductions in a pass of its own, before everything that reads it.
void reduce_up_front(Lowering& lowering, const Stage& stage);

/// The sums of blocks of `rows` rows, over the stage's loops and then `block`.
Func partial_columns(Lowering& lowering, const Stage& stage, const Expr& rows, const Var& block);

/// Computes a Func from reduce_in_order() for `width` points of loop 0 in each vector_loop().
void keep_window_in_registers(const Lowering& lowering, Func running, const Func& consumer,
                              int width);

}  // namespace halograd::internal
