// Twins of a contraction's forms, for processors that multiply pairs of bf16.
#pragma once

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// See Kernel::paired.
void add_paired_forms(const Variant& variant, std::vector<KernelGraph>& forms);

}  // namespace halograd::internal
