// Loads, stores and atomics, each checked for its alignment and its bounds.
#include <cstring>
#include <sstream>

#include "tests/gpu/ptx/opcode.h"

namespace ptx {
namespace {

[[noreturn]] void fault(const char* why, Space space, uint64_t address, size_t bytes) {
  constexpr std::array kNames = {"generic", "global", "shared", "local", "parameter", "constant"};
  std::ostringstream text;
  text << "an access of " << bytes << " bytes at the " << kNames[static_cast<size_t>(space)]
       << " address 0x" << std::hex << address << ' ' << why;
  throw Fault(text.str());
}

Region global_region(Thread& thread, uint64_t address) {
  for (const Region& region : thread.recent) {
    if (address - region.start < region.bytes.size()) return region;
  }
  thread.recent = {(*thread.global)(address), thread.recent[0]};
  return thread.recent[0];
}

uint8_t* locate(const Instruction& instruction, Thread& thread, size_t operand, size_t bytes,
                bool writes) {
  uint64_t address = read<uint64_t>(instruction, thread, operand) + instruction.number;
  Space space = instruction.space;
  if (space == Space::Generic) {
    const bool is_in_window =
        address >= window_of(Space::Shared) && address >> 32U <= window_of(Space::Constant) >> 32U;
    space = is_in_window ? static_cast<Space>(address >> 32U) : Space::Global;
  }
  Region region;
  if (space == Space::Global) {
    region = global_region(thread, address);
  } else {
    address = static_cast<uint32_t>(address);
    region.bytes = space == Space::Shared      ? thread.shared
                   : space == Space::Local     ? thread.local
                   : space == Space::Parameter ? thread.parameters
                                               : thread.constants;
  }
  const uint64_t offset = address - region.start;
  if (offset >= region.bytes.size() || bytes > region.bytes.size() - offset)
    fault("is out of bounds", space, address, bytes);
  if ((address & (bytes - 1)) != 0) fault("is misaligned", space, address, bytes);
  if (writes && space >= Space::Parameter) fault("may only read", space, address, bytes);
  return &region.bytes[offset];
}

template <class T>
void load(const Instruction& instruction, Thread& thread) {
  const size_t count = instruction.count;
  const uint8_t* place = locate(instruction, thread, count, count * sizeof(T), false);
  for (size_t lane = 0; lane < count; ++lane) {
    T value;
    std::memcpy(&value, place + (lane * sizeof(T)), sizeof(T));
    write<T>(instruction, thread, value, lane);
  }
}

template <class T>
void store(const Instruction& instruction, Thread& thread) {
  uint8_t* place = locate(instruction, thread, 0, instruction.count * sizeof(T), true);
  for (size_t lane = 0; lane < instruction.count; ++lane) {
    const T value = read<T>(instruction, thread, 1 + lane);
    std::memcpy(place + (lane * sizeof(T)), &value, sizeof(T));
  }
}

enum class Update : uint8_t { Add, Min, Max, And, Or, Exchange, CompareAndSwap };

template <class T, Update kUpdate>
uint64_t updated(uint64_t old, uint64_t given, uint64_t replacement) {
  const T a = from_bits<T>(old);
  const T b = from_bits<T>(given);
  switch (kUpdate) {
    case Update::Add:  // In f32 it always flushes subnormals.
      return kIsReal<T> ? to_bits<T>(flushed<T>(flushed<T>(a) + flushed<T>(b))) : old + given;
    case Update::Min:
      return b < a ? given : old;
    case Update::Max:
      return b > a ? given : old;
    case Update::And:
      return old & given;
    case Update::Or:
      return old | given;
    case Update::Exchange:
      return given;
    default:
      return a == b ? replacement : old;
  }
}

/// One thread runs at a time, so nothing can come between its load and its store.
template <class T, Update kUpdate>
void atomic(const Instruction& instruction, Thread& thread) {
  uint8_t* place = locate(instruction, thread, 1, sizeof(T), true);
  uint64_t old = 0;
  std::memcpy(&old, place, sizeof(T));
  const uint64_t result = updated<T, kUpdate>(old, read<uint64_t>(instruction, thread, 2),
                                              read<uint64_t>(instruction, thread, 3));
  std::memcpy(place, &result, sizeof(T));
  write<uint64_t>(instruction, thread, old);
}

Handler atomic_handler(Opcode& opcode) {
  const std::string& type = opcode.types[0];
  if (type == "f32" && opcode.take("add")) return atomic<float, Update::Add>;
  if (type == "f64" && opcode.take("add")) return atomic<double, Update::Add>;
  return for_integer(type, [&]<class T>(T) -> Handler {
    if (opcode.take("add")) return atomic<T, Update::Add>;
    if (opcode.take("min")) return atomic<T, Update::Min>;
    if (opcode.take("max")) return atomic<T, Update::Max>;
    if (opcode.take("and")) return atomic<T, Update::And>;
    if (opcode.take("or")) return atomic<T, Update::Or>;
    if (opcode.take("exch")) return atomic<T, Update::Exchange>;
    return opcode.take("cas") ? atomic<T, Update::CompareAndSwap> : nullptr;
  });
}

void to_generic(const Instruction& instruction, Thread& thread) {
  const uint64_t address = read<uint64_t>(instruction, thread, 1);
  write<uint64_t>(instruction, thread, address | window_of(instruction.space));
}

void from_generic(const Instruction& instruction, Thread& thread) {
  const uint64_t address = read<uint64_t>(instruction, thread, 1);
  write<uint64_t>(instruction, thread, address - window_of(instruction.space));
}

}  // namespace

Handler memory_handler(Opcode& opcode, Instruction& into) {
  const std::string& name = opcode.name;
  const bool is_atomic = name == "atom" || name == "red";
  if (!(is_atomic || name == "ld" || name == "st" || name == "cvta") || opcode.types.size() != 1)
    return nullptr;
  into.space = opcode.take_space();
  if (name == "cvta") return opcode.take("to") ? from_generic : to_generic;
  // These speak of caches and of order, and one thread at a time sees neither.
  for (const char* hint :
       {"nc", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys"})
    opcode.take(hint);
  if (is_atomic) return atomic_handler(opcode);
  into.count = opcode.take("v2") ? 2 : opcode.take("v4") ? 4 : 1;
  std::string type = opcode.types[0];
  if (type[0] == 'f') type[0] = 'b';
  return for_integer_or_byte(
      type, [&]<class T>(T) -> Handler { return name == "ld" ? load<T> : store<T>; });
}

}  // namespace ptx
