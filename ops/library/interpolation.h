// The weights of the pixels around a place.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// Of the pixels from the one at or before the place on, which is `fraction` past that one.
inline std::vector<Tensor> linear_weights(const Tensor& fraction) {
  return {1 - fraction, fraction};
}

/// Likewise, from one pixel earlier: Keys' kernel, with ATen's parameter.
inline std::vector<Tensor> cubic_weights(const Tensor& fraction) {
  constexpr double kA = -0.75;
  const auto near = [](const Tensor& t) { return ((kA + 2) * t - (kA + 3)) * t * t + 1; };
  const auto far = [](const Tensor& t) { return ((kA * t - 5 * kA) * t + 8 * kA) * t - 4 * kA; };
  return {far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)};
}

/// The entry of `values` at each position along `axis`.
inline Tensor listed(const Axis& axis, const std::vector<Tensor>& values) {
  Tensor value = values.back();
  for (int at = static_cast<int>(values.size()) - 2; at >= 0; --at)
    value = select(axis.index() == at, values[at], value);
  return value;
}

}  // namespace halograd::dsl
