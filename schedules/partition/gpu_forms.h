// The forms of a step on a GPU, and what its schedules ask of their graphs.
#pragma once

#include "ops/ir/kernel_graph.h"

namespace halograd::internal::gpu {

/// As kernel_forms().
std::vector<KernelGraph> forms(Definition& definition, const std::vector<int>& writes,
                               bool with_routes);

/// Whether reductions that vary along `loops` are used only at their own position, so that the
/// threads that compute one may go on with it.
bool is_read_in_place(const KernelGraph& kernel, AxisSet loops);

/// The reductions that a block can make over its rows without waiting for another block.
std::vector<NodeId> fused_reductions(const KernelGraph& kernel);

}  // namespace halograd::internal::gpu
