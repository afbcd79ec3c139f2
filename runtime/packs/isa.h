// Picks among the instruction sets that kernels were built for.
#pragma once

#include <functional>
#include <string_view>

namespace halograd::internal {

/// The widest HG_ISA_* for which `is_built` holds and which the processor and HALOGRAD_ISA allow.
/// `owner` names the kernels in the error if there is none.
int choose_isa(std::string_view owner, const std::function<bool(int)>& is_built);

/// Whether kernels with Kernel::paired may run.
bool multiplies_bf16_pairs();

}  // namespace halograd::internal
