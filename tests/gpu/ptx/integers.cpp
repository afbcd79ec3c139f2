// Instructions on integers, predicates and plain bits.
#include <algorithm>
#include <map>

#include "tests/gpu/ptx/opcode.h"

namespace ptx {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

/// Operands as their 64-bit extensions, in which arithmetic wraps around with no undefined case.
template <class T>
struct Integers {
  static constexpr uint64_t kBits = 8 * sizeof(T);
  using Product = std::conditional_t<std::is_signed_v<T>, Int128, Uint128>;

  const Instruction& instruction;
  const Thread& thread;

  [[nodiscard]] T typed(size_t operand) const { return read<T>(instruction, thread, operand); }
  [[nodiscard]] uint64_t at(size_t operand) const { return static_cast<uint64_t>(typed(operand)); }
  [[nodiscard]] uint64_t raw(size_t operand) const {
    return read<uint64_t>(instruction, thread, operand);
  }
  [[nodiscard]] uint64_t word(size_t operand) const { return static_cast<uint32_t>(raw(operand)); }
  [[nodiscard]] auto bits() const { return static_cast<std::make_unsigned_t<T>>(at(1)); }

  [[nodiscard]] uint64_t add() const { return at(1) + at(2); }
  [[nodiscard]] uint64_t sub() const { return at(1) - at(2); }
  [[nodiscard]] uint64_t neg() const { return -at(1); }
  [[nodiscard]] uint64_t abs() const { return static_cast<int64_t>(at(1)) < 0 ? neg() : at(1); }
  [[nodiscard]] uint64_t min() const { return typed(1) < typed(2) ? at(1) : at(2); }
  [[nodiscard]] uint64_t max() const { return typed(1) < typed(2) ? at(2) : at(1); }
  /// Readers take only the bits of their own type, so this serves `.lo` and `.wide` alike.
  [[nodiscard]] uint64_t mul() const { return at(1) * at(2); }
  [[nodiscard]] uint64_t mad() const { return mul() + raw(3); }
  [[nodiscard]] uint64_t mul_high() const {
    return static_cast<uint64_t>((Product{typed(1)} * typed(2)) >> kBits);
  }
  [[nodiscard]] uint64_t mad_high() const { return mul_high() + raw(3); }
  /// Division by zero gives an unspecified value, and no fault.
  [[nodiscard]] uint64_t div() const {
    if (at(2) == 0) return UINT64_MAX;
    if (std::is_signed_v<T> && at(2) == UINT64_MAX) return neg();
    return static_cast<uint64_t>(typed(1) / typed(2));
  }
  [[nodiscard]] uint64_t rem() const { return at(2) == 0 ? UINT64_MAX : at(1) - (div() * at(2)); }

  [[nodiscard]] uint64_t both() const { return raw(1) & raw(2); }
  [[nodiscard]] uint64_t either() const { return raw(1) | raw(2); }
  [[nodiscard]] uint64_t differ() const { return raw(1) ^ raw(2); }
  [[nodiscard]] uint64_t invert() const { return ~raw(1); }
  [[nodiscard]] uint64_t move() const { return raw(1); }
  [[nodiscard]] uint64_t select() const { return raw((raw(3) & 1U) != 0 ? 1 : 2); }

  [[nodiscard]] uint64_t shl() const { return word(2) < kBits ? at(1) << word(2) : 0; }
  [[nodiscard]] uint64_t shr() const {
    return static_cast<uint64_t>(Product{typed(1)} >> std::min(word(2), kBits));
  }
  [[nodiscard]] uint64_t popc() const { return std::popcount(bits()); }
  [[nodiscard]] uint64_t clz() const { return std::countl_zero(bits()); }
  [[nodiscard]] uint64_t brev() const {
    uint64_t result = 0;
    for (uint64_t bit = 0; bit < kBits; ++bit) result = (result << 1U) | ((at(1) >> bit) & 1U);
    return result;
  }
  [[nodiscard]] uint64_t bfe() const {
    const uint64_t length = std::min(word(3) & 0xFFU, kBits);
    if (length == 0) return 0;
    const auto field = static_cast<uint64_t>(Product{typed(1)} >> std::min(word(2) & 0xFFU, kBits));
    using Extended = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    return static_cast<uint64_t>(static_cast<Extended>(field << (64 - length)) >> (64 - length));
  }
  [[nodiscard]] uint64_t bfi() const {
    const uint64_t first = std::min(word(3) & 0xFFU, kBits);
    const Uint128 ones = (Uint128{1} << std::min(word(4) & 0xFFU, kBits)) - 1;
    return static_cast<uint64_t>((at(2) & ~(ones << first)) | ((at(1) & ones) << first));
  }

  [[nodiscard]] uint64_t pair() const { return (word(2) << 32U) | word(1); }
  [[nodiscard]] uint64_t prmt() const {
    uint64_t result = 0;
    for (uint64_t byte = 0; byte < 4; ++byte) {
      const uint64_t selector = word(3) >> (4 * byte);
      const uint64_t chosen = (pair() >> (8 * (selector & 7U))) & 0xFFU;
      result |= ((selector & 8U) != 0 ? (chosen >> 7U) * 0xFF : chosen) << (8 * byte);
    }
    return result;
  }
  template <bool kLeft, bool kWraps>
  [[nodiscard]] uint64_t shf() const {
    const uint64_t amount = kWraps ? word(3) % 32 : std::min<uint64_t>(word(3), 32);
    return kLeft ? (pair() << amount) >> 32U : pair() >> amount;
  }
};

template <class T, uint64_t (Integers<T>::*kOperation)() const>
void run(const Instruction& instruction, Thread& thread) {
  write<uint64_t>(instruction, thread, (Integers<T>{instruction, thread}.*kOperation)());
}

using Handlers = std::map<std::string, Handler>;

Handler find(const Handlers& handlers, const std::string& name) {
  const auto found = handlers.find(name);
  return found == handlers.end() ? nullptr : found->second;
}

template <class T>
Handler arithmetic(const std::string& name) {
  using I = Integers<T>;
  static const Handlers kHandlers{
      {"add", run<T, &I::add>},    {"sub", run<T, &I::sub>},      {"neg", run<T, &I::neg>},
      {"abs", run<T, &I::abs>},    {"min", run<T, &I::min>},      {"max", run<T, &I::max>},
      {"mul.lo", run<T, &I::mul>}, {"mul.wide", run<T, &I::mul>}, {"mul.hi", run<T, &I::mul_high>},
      {"mad.lo", run<T, &I::mad>}, {"mad.wide", run<T, &I::mad>}, {"mad.hi", run<T, &I::mad_high>},
      {"div", run<T, &I::div>},    {"rem", run<T, &I::rem>},      {"shl", run<T, &I::shl>},
      {"shr", run<T, &I::shr>},    {"popc", run<T, &I::popc>},    {"clz", run<T, &I::clz>},
      {"brev", run<T, &I::brev>},  {"bfe", run<T, &I::bfe>},      {"bfi", run<T, &I::bfi>}};
  return find(kHandlers, name);
}

/// A link in a chain of 32-bit words, such as `madc.hi.cc`. Below zero, a difference sets the
/// carry.
enum class Link : uint8_t { Add, Subtract, LowProduct, HighProduct };

template <Link kLink, bool kTakesCarry, bool kSetsCarry>
void chain(const Instruction& instruction, Thread& thread) {
  const Integers<uint32_t> in{instruction, thread};
  const uint64_t carry = kTakesCarry && thread.carry ? 1 : 0;
  uint64_t result = in.add() + carry;
  if (kLink == Link::Subtract) result = in.sub() - carry;
  if (kLink == Link::LowProduct) result = static_cast<uint32_t>(in.mul()) + in.word(3) + carry;
  if (kLink == Link::HighProduct) result = in.mul_high() + in.word(3) + carry;
  if (kSetsCarry) thread.carry = result > UINT32_MAX;
  write<uint64_t>(instruction, thread, result);
}

Handler chained(const std::string& name) {
  Handlers handlers;
  const auto add = [&]<Link kLink>(const std::string& stem, const std::string& half) {
    handlers[stem + half + ".cc"] = chain<kLink, false, true>;
    handlers[stem + "c" + half] = chain<kLink, true, false>;
    handlers[stem + "c" + half + ".cc"] = chain<kLink, true, true>;
  };
  add.operator()<Link::Add>("add", "");
  add.operator()<Link::Subtract>("sub", "");
  add.operator()<Link::LowProduct>("mad", ".lo");
  add.operator()<Link::HighProduct>("mad", ".hi");
  return find(handlers, name);
}

/// Those for which the type makes no difference.
Handler untyped(const std::string& name) {
  using T = uint64_t;
  using I = Integers<T>;
  static const Handlers kHandlers{{"and", run<T, &I::both>},
                                  {"or", run<T, &I::either>},
                                  {"xor", run<T, &I::differ>},
                                  {"not", run<T, &I::invert>},
                                  {"mov", run<T, &I::move>},
                                  {"selp", run<T, &I::select>},
                                  {"prmt", run<T, &I::prmt>},
                                  {"shf.l.wrap", run<T, &I::shf<true, true>>},
                                  {"shf.l.clamp", run<T, &I::shf<true, false>>},
                                  {"shf.r.wrap", run<T, &I::shf<false, true>>},
                                  {"shf.r.clamp", run<T, &I::shf<false, false>>}};
  return find(kHandlers, name);
}

template <class Part, size_t kParts>
void pack(const Instruction& instruction, Thread& thread) {
  uint64_t whole = 0;
  for (size_t part = 0; part < kParts; ++part)
    whole |= uint64_t{read<Part>(instruction, thread, 1 + part)} << (8 * sizeof(Part) * part);
  write<uint64_t>(instruction, thread, whole);
}

template <class Part, size_t kParts>
void unpack(const Instruction& instruction, Thread& thread) {
  const uint64_t whole = read<uint64_t>(instruction, thread, kParts);
  for (size_t part = 0; part < kParts; ++part)
    write<uint64_t>(instruction, thread, whole >> (8 * sizeof(Part) * part), part);
}

}  // namespace

Handler integer_handler(Opcode& opcode) {
  if (opcode.types.size() != 1) return nullptr;
  std::string name = opcode.name;
  for (const std::string& modifier : opcode.modifiers) name += "." + modifier;
  Handler found = untyped(name);
  if (found == nullptr)
    found = for_integer(opcode.types[0], [&]<class T>(T) { return arithmetic<T>(name); });
  if (found == nullptr && opcode.types[0] == "u32") found = chained(name);
  if (found != nullptr) opcode.modifiers.clear();
  return found;
}

Handler packing_handler(const std::string& type, size_t parts, bool unpacks) {
  if (type == "b32" && parts == 2) return unpacks ? unpack<uint16_t, 2> : pack<uint16_t, 2>;
  if (type == "b64" && parts == 2) return unpacks ? unpack<uint32_t, 2> : pack<uint32_t, 2>;
  if (type == "b64" && parts == 4) return unpacks ? unpack<uint16_t, 4> : pack<uint16_t, 4>;
  return nullptr;
}

}  // namespace ptx
