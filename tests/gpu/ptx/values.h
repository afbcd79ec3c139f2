// PTX's types as C++ types, and how they lie in a 64-bit register.
#pragma once

#include <bit>
#include <cfenv>
#include <cmath>
#include <type_traits>

#include "tests/gpu/ptx/machine.h"

namespace ptx {

/// A 16-bit real. Arithmetic on it is done in double, and then rounded.
template <int kMantissaBits>
struct Short {
  static constexpr int kBias = (1 << (14 - kMantissaBits)) - 1;
  static constexpr uint64_t kOne = uint64_t{1} << kMantissaBits;
  static constexpr uint64_t kInfinity = 0x8000 - kOne;
  static constexpr double kSmallestNormal = kMantissaBits == 10 ? 0x1p-14 : 0x1p-126;

  static double decode(uint64_t bits) {
    const uint64_t magnitude = bits & 0x7FFFU;
    const int exponent = std::max(static_cast<int>(magnitude / kOne), 1);
    const uint64_t significand = (magnitude % kOne) + (magnitude >= kOne ? kOne : 0);
    double value = std::ldexp(static_cast<double>(significand), exponent - kBias - kMantissaBits);
    if (magnitude >= kInfinity) value = magnitude == kInfinity ? INFINITY : NAN;
    return (bits & 0x8000U) != 0 ? -value : value;
  }

  /// Rounds as the floating-point environment says.
  static uint64_t encode(double value) {
    if (std::isnan(value)) return 0x7FFF;
    const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | kInfinity;
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    const double significand = std::nearbyint(std::ldexp(value, kMantissaBits - exponent));
    const uint64_t magnitude =
        ((exponent + kBias - 1) * kOne) + static_cast<uint64_t>(std::abs(significand));
    if (magnitude < kInfinity) return sign | magnitude;
    const bool rounds_away = std::abs(std::nearbyint(std::copysign(0.75, value))) == 1;
    return sign | (rounds_away ? kInfinity : kInfinity - 1);
  }
};
using Half = Short<10>;
using Brain = Short<7>;

template <class T>
constexpr bool kIsShort = std::is_class_v<T>;
template <class T>
constexpr bool kIsReal = kIsShort<T> || std::is_floating_point_v<T>;
template <class T>
using Value = std::conditional_t<kIsShort<T>, double, T>;

template <class T>
Value<T> from_bits(uint64_t bits) {
  if constexpr (kIsShort<T>) {
    return T::decode(bits);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1U) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

/// A GPU gives one NaN for all in f32, with every bit of its mantissa set.
template <class T>
uint64_t to_bits(Value<T> value) {
  if constexpr (kIsShort<T>) {
    return T::encode(value);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <class T>
Value<T> read(const Instruction& instruction, const Thread& thread, size_t operand) {
  return from_bits<T>(thread.registers[instruction.slots[operand]]);
}

template <class T>
void write(const Instruction& instruction, Thread& thread, Value<T> value, size_t operand = 0) {
  thread.registers[instruction.slots[operand]] = to_bits<T>(value);
}

/// What `.ftz` does. It leaves f64 and integers alone.
template <class T>
Value<T> flushed(Value<T> value) {
  if constexpr (kIsShort<T>) {
    return std::abs(value) < T::kSmallestNormal ? std::copysign(0.0, value) : value;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
  } else {
    return value;
  }
}

template <class T>
Value<T> read_real(const Instruction& instruction, const Thread& thread, size_t operand) {
  const Value<T> value = read<T>(instruction, thread, operand);
  return instruction.flushes ? flushed<T>(value) : value;
}

template <class T>
void write_real(const Instruction& instruction, Thread& thread, Value<T> value) {
  if (instruction.saturates) value = value > 0 ? std::min<Value<T>>(value, 1) : 0;
  write<T>(instruction, thread, instruction.flushes ? flushed<T>(value) : value);
}

/// Runs `kPlain` under the instruction's rounding. Its loads and stores cannot leave the calls.
template <Handler kPlain>
void with_rounding(const Instruction& instruction, Thread& thread) {
  if (instruction.rounding == Rounding::Nearest) return kPlain(instruction, thread);
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[static_cast<size_t>(instruction.rounding)]);
  kPlain(instruction, thread);
  std::fesetround(FE_TONEAREST);
}

}  // namespace ptx
