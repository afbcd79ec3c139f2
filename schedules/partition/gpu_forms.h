// The forms of a step on a GPU, and what its schedules ask of their graphs.
#pragma once

#include "ops/ir/kernel_graph.h"
#include "schedules/partition/short_sums.h"

namespace halograd::internal::gpu {

/// As kernel_forms().
std::vector<KernelGraph> forms(Definition& definition, const std::vector<int>& writes,
                               bool with_routes);

/// The reductions that a block can make over its rows without waiting for another block.
std::vector<NodeId> fused_reductions(const KernelGraph& kernel);

}  // namespace halograd::internal::gpu
