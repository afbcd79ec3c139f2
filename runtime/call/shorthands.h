// Arguments that stand for tensors: numbers, and bool masks among indices.
#pragma once

#include "halograd/op.h"
#include "runtime/shapes/bound_call.h"

namespace halograd::internal {

Tensor tensor_of(const Sym& number);

inline bool may_be_mask(const Tensor& tensor) {
  return tensor.dtype() == DType::Bool || tensor.dtype() == DType::U8;
}

/// Puts the positions of each mask's true entries in its place.
void spell_out_masks(const LoadedOp& op, Arguments& arguments);

}  // namespace halograd::internal
