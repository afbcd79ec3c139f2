#include "ops/ir/math_functions.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace halograd::internal {
namespace {

double sign_of(double a) { return a > 0 ? 1 : a < 0 ? -1 : 0; }

int64_t whole(double a) { return static_cast<int64_t>(a); }

/// Whether rounding the quotient down differs from rounding it toward zero.
bool rounds_down(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0);
}

double floored_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double nearly = (a - std::fmod(a, b)) / b - (rounds_down(a, b) ? 1 : 0);
  return std::copysign(std::floor(nearly) + (nearly - std::floor(nearly) > 0.5 ? 1 : 0), a / b);
}

#define HG_OF(value) [](double a, [[maybe_unused]] double b) { return static_cast<double>(value); }
#define HG_UNARY(function, value, tangent, kernel, ...) \
  MathFunction{.name = #function, .exact = HG_OF(value), __VA_ARGS__},
#define HG_BINARY HG_UNARY
constexpr std::array kFunctions = {
#include "ops/include/halograd/math_primitives.def"
};

}  // namespace

const MathFunction& math_function(Math function) {
  return kFunctions.at(static_cast<size_t>(function));
}

}  // namespace halograd::internal
