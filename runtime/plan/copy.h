// Copies between any strides and dtypes, on the generated copy kernels.
#pragma once

#include <vector>

#include "runtime/plan/plan.h"

namespace halograd::internal {

struct CopyDim {
  int64_t extent;
  int64_t to_stride;
  int64_t from_stride;
};

struct CopySide {
  Address address;
  DType dtype;
};

// The two sides must not overlap, and tensors must have one shape.
void plan_copy(Plan& plan, CopySide to, CopySide from, std::vector<CopyDim> dims);
void plan_copy(Plan& plan, const Operand& to, const Operand& from);
void copy_elements(void* to, DType to_dtype, const void* from, DType from_dtype,
                   std::vector<CopyDim> dims);
/// They may lie on different devices.
void copy_tensor(const Tensor& to, const Tensor& from);

/// One element of the plan's, broadcast to `shape`.
Operand plan_constant(Plan& plan, double value, DType dtype, const Sizes& shape);

/// A dense copy in `dtype` with the same order of dimensions in memory.
Tensor copy_of(const Tensor& tensor, DType dtype);

}  // namespace halograd::internal
