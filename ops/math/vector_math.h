// Transcendentals in f32 and f64 that vectorize and get the special values right.
#pragma once

#include "ops/ir/math_functions.h"
#include "ops/math/float_policy.h"

namespace halograd::internal {

Halide::Expr vector_exp(const FloatPolicy& policy, const Halide::Expr& x);
Halide::Expr vector_log(const FloatPolicy& policy, const Halide::Expr& x);

/// A math primitive, in a kernel whose element type is `real`.
Halide::Expr lower_function(const FloatPolicy& policy, Math function, Halide::Type real,
                            const std::vector<Halide::Expr>& operands);

}  // namespace halograd::internal
