// Decides which buffers of a CPU kernel may have another dtype than it computes in.
#pragma once

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// Each costs code and time to compile, so the planner converts those where a copy costs little.
void choose_stored_buffers(const Variant& variant, KernelGraph& form);

}  // namespace halograd::internal
