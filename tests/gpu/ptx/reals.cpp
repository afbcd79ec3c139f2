// Arithmetic on reals, and comparisons.
#include <map>

#include "tests/gpu/ptx/opcode.h"

namespace ptx {
namespace {

template <class T>
struct Reals {
  using V = Value<T>;

  const Instruction& instruction;
  const Thread& thread;

  [[nodiscard]] V at(size_t operand) const { return read_real<T>(instruction, thread, operand); }

  [[nodiscard]] V add() const { return at(1) + at(2); }
  [[nodiscard]] V sub() const { return at(1) - at(2); }
  [[nodiscard]] V mul() const { return at(1) * at(2); }
  [[nodiscard]] V fma() const { return std::fma(at(1), at(2), at(3)); }
  [[nodiscard]] V div() const { return at(1) / at(2); }
  [[nodiscard]] V rcp() const { return 1 / at(1); }
  [[nodiscard]] V sqrt() const { return std::sqrt(at(1)); }
  [[nodiscard]] V neg() const { return -at(1); }
  [[nodiscard]] V abs() const { return std::abs(at(1)); }
  [[nodiscard]] V copysign() const { return std::copysign(at(2), at(1)); }

  /// Approximations keep about as few bits as PTX promises, so that only a refined one passes.
  static V coarse(V value) {
    const unsigned dropped = std::is_same_v<T, double> ? 32 : 1;
    return from_bits<T>(to_bits<T>(value) >> dropped << dropped);
  }
  [[nodiscard]] V rough_rcp() const { return coarse(rcp()); }
  [[nodiscard]] V rough_rsqrt() const { return coarse(1 / sqrt()); }
  [[nodiscard]] V rough_ex2() const { return coarse(std::exp2(at(1))); }

  /// A NaN loses unless it `kSpreads`, and -0 is less than 0.
  template <bool kLargest, bool kSpreads>
  [[nodiscard]] V extreme() const {
    const V a = at(1);
    const V b = at(2);
    if (std::isnan(a)) return kSpreads ? a : b;
    if (std::isnan(b)) return kSpreads ? b : a;
    return (a == b ? std::signbit(a) : a < b) == kLargest ? b : a;
  }
};

template <class T, Value<T> (Reals<T>::*kOperation)() const>
void run_real(const Instruction& instruction, Thread& thread) {
  write_real<T>(instruction, thread, (Reals<T>{instruction, thread}.*kOperation)());
}

template <class T>
Handler real_arithmetic(const std::string& name) {
  using R = Reals<T>;
  static const std::map<std::string, Handler> kHandlers{
      {"add", with_rounding<run_real<T, &R::add>>},
      {"sub", with_rounding<run_real<T, &R::sub>>},
      {"mul", with_rounding<run_real<T, &R::mul>>},
      {"fma", with_rounding<run_real<T, &R::fma>>},
      {"div", with_rounding<run_real<T, &R::div>>},
      {"rcp", with_rounding<run_real<T, &R::rcp>>},
      {"sqrt", with_rounding<run_real<T, &R::sqrt>>},
      {"rcp.approx", run_real<T, &R::rough_rcp>},
      {"rsqrt.approx", run_real<T, &R::rough_rsqrt>},
      {"ex2.approx", run_real<T, &R::rough_ex2>},
      {"neg", run_real<T, &R::neg>},
      {"abs", run_real<T, &R::abs>},
      {"copysign", run_real<T, &R::copysign>},
      {"min", run_real<T, &R::template extreme<false, false>>},
      {"max", run_real<T, &R::template extreme<true, false>>},
      {"min.NaN", run_real<T, &R::template extreme<false, true>>},
      {"max.NaN", run_real<T, &R::template extreme<true, true>>}};
  const auto found = kHandlers.find(name);
  return found == kHandlers.end() ? nullptr : found->second;
}

enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class T>
void compare(const Instruction& instruction, Thread& thread) {
  const Value<T> a = read_real<T>(instruction, thread, 1);
  const Value<T> b = read_real<T>(instruction, thread, 2);
  const Outcome outcome = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
  write<bool>(instruction, thread, (instruction.number & outcome) != 0);
}

}  // namespace

Handler real_handler(Opcode& opcode, Instruction& into) {
  if (opcode.types.size() != 1) return nullptr;
  const std::string name = opcode.name + (opcode.take("NaN") ? ".NaN" : "");
  const Handler found =
      for_real(opcode.types[0], [&]<class T>(T) { return real_arithmetic<T>(name); });
  if (found == nullptr) return nullptr;
  opcode.take_rounding(into);
  into.flushes = opcode.take("ftz");
  into.saturates = opcode.take("sat");
  return found;
}

Handler comparison_handler(Opcode& opcode, Instruction& into) {
  static const std::map<std::string, int> kMasks{{"eq", kEqual},
                                                 {"ne", kLess | kGreater},
                                                 {"lt", kLess},
                                                 {"le", kLess | kEqual},
                                                 {"gt", kGreater},
                                                 {"ge", kGreater | kEqual},
                                                 {"lo", kLess},
                                                 {"ls", kLess | kEqual},
                                                 {"hi", kGreater},
                                                 {"hs", kGreater | kEqual},
                                                 {"num", kLess | kEqual | kGreater},
                                                 {"nan", kUnordered}};
  if (opcode.name != "setp" || opcode.types.size() != 1) return nullptr;
  into.flushes = opcode.take("ftz");
  for (const auto& [name, mask] : kMasks) {
    if (opcode.take(name)) into.number = mask;
    if (opcode.take(name + "u")) into.number = mask | kUnordered;
  }
  return for_number(opcode.types[0], []<class T>(T) -> Handler { return compare<T>; });
}

}  // namespace ptx
