// Conversions between the dtypes that tensors have and those that kernels compute in.
#pragma once

#include "Halide.h"
#include "halograd/dtype.h"

namespace halograd::internal {

/// The 16-bit floats and bool are unsigned integers here.
Halide::Type storage_type_of(DType dtype);

/// `x` may be a vector. One of a pair with a 16-bit float must be f32.
Halide::Expr cast_stored(const Halide::Expr& x, DType from, DType to, const Halide::Target& target);

}  // namespace halograd::internal
