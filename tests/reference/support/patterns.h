// Inputs made by an integer formula, which recording.py repeats, and comparison of results.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "halograd/tensor.h"

namespace halograd::testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// An integer below 256.
int64_t scrambled(int64_t index, int64_t seed);

/// Odd multiples of 1/128 in (-2, 2), which every floating dtype holds exactly.
Tensor pattern(const Sizes& shape, int64_t seed = 0, DType dtype = DType::F64);

/// Row-major elements.
std::vector<double> elements(const Tensor& tensor);
double largest_finite(const std::vector<double>& values);

/// As in "f32[2,3]", or "none".
std::string describe(const Tensor& tensor);

/// Empty if the two agree to within `allowed` and have NaN and infinities in the same places.
std::string difference(const std::vector<double>& got, const std::vector<double>& want,
                       double allowed);
/// The same for tensors, which must have one shape too.
std::string difference(const Tensor& got, const Tensor& want, double allowed = 0);

}  // namespace halograd::testing
