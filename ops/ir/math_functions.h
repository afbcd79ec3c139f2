// What graphs, the runtime and the checks need of the primitives in math_primitives.def.
#pragma once

#include <cstdint>

namespace halograd::internal {

enum class Math : uint8_t {
#define HG_UNARY(name, ...) name,
#define HG_BINARY HG_UNARY
#include "ops/include/halograd/math_primitives.def"
};

struct MathFunction {
  using Formula = double (*)(double, double);

  const char* name;
  Formula exact;
  double roundings = 4;     ///< The error of its kernels, in epsilons of the result.
  Formula piece = nullptr;  ///< Tells its smooth pieces apart, if it has kinks or jumps.
  /// The error of the result, given its operand and the error of that. Without it the checks probe.
  Formula carried_error = nullptr;
  bool has_integer_operands = false;
  const char* other_op = nullptr;  ///< If the library's op has another name.

  [[nodiscard]] const char* op() const { return other_op == nullptr ? name : other_op; }
};

const MathFunction& math_function(Math function);

constexpr int kRandomBits = 24;

/// The top bits of SplitMix64's number at `position`, in a stream that the mixed seed starts. `U`
/// is uint64_t, or a Halide expression of that type.
template <class U>
U random_bits(const U& seed, const U& position) {
  const auto mix = [](U z) -> U {
    z = (z ^ (z >> 30)) * U(uint64_t{0xbf58476d1ce4e5b9});
    return (z ^ (z >> 27)) * U(uint64_t{0x94d049bb133111eb});
  };
  const U step(uint64_t{0x9e3779b97f4a7c15});
  return mix(mix(seed + step) + position * step) >> (64 - kRandomBits);
}

}  // namespace halograd::internal
