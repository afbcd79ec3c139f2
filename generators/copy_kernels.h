// The kernels behind the runtime's own copies: between any strides, and between dtypes.
#pragma once

#include <string>

#include "generators/kernel_cache.h"

namespace halograd::internal {

/// Adds the kernels to `cache`, and gives their symbols by source and then destination dtype. A
/// symbol is empty where the pair passes through a third dtype. The kernels that transpose follow,
/// by dtype, and on a CPU those that weave.
std::vector<std::string> add_copy_kernels(KernelCache& cache, const std::string& target);

}  // namespace halograd::internal
