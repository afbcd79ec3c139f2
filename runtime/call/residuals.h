// What a forward pass keeps for the VJP beside its outputs. A list of them has an entry for each of
// Variant::residuals, which is undefined for one that is not kept. Or it is empty.
#pragma once

#include "runtime/call/prepared_call.h"

namespace halograd::internal {

/// Null for those that the wanted gradients do not read, or that are not worth their memory.
std::vector<SharedLayout> residual_layouts(const PreparedCall& prepared,
                                           std::span<const bool> wanted);
/// For the forward pass to write.
Tensors new_residuals(PreparedCall& prepared, Device device, std::span<const bool> wanted);
/// Refuses tensors that cannot be the call's residuals.
void check_residuals(const PreparedCall& prepared, Device device,
                     std::span<const Tensor> residuals);

}  // namespace halograd::internal
