// Products of bf16 pairs, each of which a kernel moves around as the bits of one f32.
#pragma once

#include "Halide.h"

namespace halograd::internal {

/// `sum` plus the products of the two low halves and of the two high halves. It must be vectorized
/// by a multiple of 16.
Halide::Expr add_pairs(const Halide::Expr& a, const Halide::Expr& b, const Halide::Expr& sum);

/// The target must have the feature AVX512_Zen4.
void lower_paired_products(Halide::Pipeline& pipeline);

}  // namespace halograd::internal
