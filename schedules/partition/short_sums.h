// Routes for reductions of a few terms, which stay in registers.
#pragma once

#include "ops/ir/condition.h"
#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// The op's axes that the form's `loops` run over.
AxisSet axes_of(const KernelGraph& form, AxisSet loops);
void add_route(std::vector<KernelGraph>& forms, KernelGraph form, Pattern pattern,
               const Condition& when);

/// Whether nothing that depends on a reduction is read at other positions along `loops`.
bool is_read_in_place(const KernelGraph& kernel, AxisSet loops);

/// Adds such a route for each form that is one level of reductions. A CPU's lanes must take
/// results.
void add_short_sums(Graph& graph, std::vector<KernelGraph>& forms, bool for_gpu);

}  // namespace halograd::internal
