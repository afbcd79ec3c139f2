// Sums of probabilities that are kept as logarithms.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// The larger one cancels, so that the derivatives are smooth where the two are equal.
inline Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor larger = maximum(a, b);
  return select(abs(larger) == kInfinity, larger, larger + log(exp(a - larger) + exp(b - larger)));
}

}  // namespace halograd::dsl
