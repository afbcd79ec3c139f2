// Arguments that stand for tensors: numbers, and bool masks among indices.
#pragma once

#include "halograd/internal/number_arguments.h"
#include "halograd/op.h"
#include "runtime/core/registry.h"

namespace halograd::internal {

/// The dtype of the tensor that a number stands for. It holds the number exactly.
DType dtype_of_number(const Sym& number);
Tensor tensor_of(const Sym& number);

inline bool may_be_mask(const Tensor& tensor) {
  return tensor.dtype() == DType::Bool || tensor.dtype() == DType::U8;
}

/// Puts the positions of each mask's true entries in its place.
void spell_out_masks(const LoadedOp& op, Arguments& arguments);

}  // namespace halograd::internal
