// A pass over data that is already in cache leaves the memory idle, unless it asks for the next.
#pragma once

#include <map>
#include <vector>

#include "schedules/lowering/lowering.h"

namespace halograd::internal {

struct Prefetch {
  int buffer;
  std::map<int, Expr> ahead;  ///< How far from the pass's own point, by loop. It may lie outside.
};

/// The elements that a pass goes through while memory answers.
int near_ahead(const Lowering& lowering);

/// One for each input, or each output, that has just the loops `loops`.
std::vector<Prefetch> of_inputs(const KernelGraph& kernel, AxisSet loops,
                                const std::map<int, Expr>& ahead);
std::vector<Prefetch> of_outputs(const KernelGraph& kernel, AxisSet loops,
                                 const std::map<int, Expr>& ahead);

/// `value`, which is computed at `point` in vectors of `width`, and on the way the prefetches.
/// Not for a loop with a guarded tail.
Expr with_prefetches(const Lowering& lowering, const std::vector<Prefetch>& prefetches,
                     const Point& point, int width, Expr value);

/// Lowering::define_output(), with prefetches. Its vector_loop() must take `width` lanes.
Func define_output(Lowering& lowering, const std::vector<int>& group,
                   const std::vector<Prefetch>& prefetches, int width);

}  // namespace halograd::internal
