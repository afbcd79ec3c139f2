// `cvt`.
#include <limits>

#include "tests/gpu/ptx/opcode.h"

namespace ptx {
namespace {

template <class To, class From>
To saturated(Value<From> whole) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(whole)) {
    const bool gives_zero = sizeof(To) < 8 && !std::is_same_v<From, double>;
    return gives_zero ? 0 : static_cast<To>(uint64_t{1} << ((8 * sizeof(To)) - 1));
  }
  if (whole >= std::ldexp(1.0, Limits::digits)) return Limits::max();
  return whole <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<To>(whole);
}

/// The instruction's `number` says whether it rounds to a whole number.
template <class To, class From>
void convert(const Instruction& instruction, Thread& thread) {
  Value<From> value = read<From>(instruction, thread, 1);
  if constexpr (kIsReal<From>) {
    if (instruction.flushes && !kIsShort<From>) value = flushed<From>(value);
    if (instruction.number != 0) value = std::nearbyint(value);
  }
  if constexpr (kIsShort<To>) {
    write<To>(instruction, thread, static_cast<double>(value));
  } else if constexpr (kIsReal<To>) {
    write_real<To>(instruction, thread, static_cast<To>(value));
  } else if constexpr (kIsReal<From>) {
    write<To>(instruction, thread, saturated<To, From>(value));
  } else {
    write<To>(instruction, thread, static_cast<To>(value));
  }
}

/// Two f32 into the halves of one register, the first into the upper.
template <class To>
void convert_pair(const Instruction& instruction, Thread& thread) {
  const auto half = [&](size_t at) { return to_bits<To>(read<float>(instruction, thread, at)); };
  write<uint64_t>(instruction, thread, (half(1) << 16U) | half(2));
}

}  // namespace

Handler conversion_handler(Opcode& opcode, Instruction& into) {
  if (opcode.name != "cvt") return nullptr;
  opcode.take_rounding(into);
  if (opcode.take("f16x2")) return with_rounding<convert_pair<Half>>;
  if (opcode.take("bf16x2")) return with_rounding<convert_pair<Brain>>;
  if (opcode.types.size() != 2) return nullptr;
  into.number = opcode.take_rounding(into, "i") ? 1 : 0;
  into.flushes = opcode.take("ftz");
  return for_number(opcode.types[0], [&]<class To>(To) {
    into.saturates = std::is_floating_point_v<To> && opcode.take("sat");
    return for_number(opcode.types[1],
                      []<class From>(From) -> Handler { return with_rounding<convert<To, From>>; });
  });
}

}  // namespace ptx
