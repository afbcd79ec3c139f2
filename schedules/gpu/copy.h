// The runtime's own copies on a GPU, of three dimensions with any strides.
#pragma once

#include <functional>

#include "Halide.h"

namespace halograd::internal::gpu {

/// Dimension 0 is the destination's densest.
Halide::Func converted_copy(Halide::ImageParam source,
                            const std::function<Halide::Expr(const Halide::Expr&)>& convert);

/// The source is dense along dimension 1, so squares are transposed in shared memory.
Halide::Func transposed_copy(Halide::ImageParam source);

}  // namespace halograd::internal::gpu
