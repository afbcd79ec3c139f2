// Decoded instructions, and the state of the thread that runs them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>

namespace ptx {

/// What would stop a kernel on a GPU, or be undefined there.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A call of CUDA's __assertfail.
struct FailedAssertion : std::runtime_error {
  FailedAssertion() : std::runtime_error("device-side assert triggered") {}
};

/// An index among a thread's registers. Constants and special registers are among those.
using Slot = uint32_t;

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };
enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter, Constant };
enum class Flow : uint8_t { Next, Jump, Call, Return, Barrier, Exit };

struct Thread;
struct Instruction;
using Handler = void (*)(const Instruction&, Thread&);

struct Instruction {
  Handler run = nullptr;
  std::array<Slot, 6> slots{};  ///< The operands in their written order, with lists flattened.
  Slot guard = 0;
  /// An address's offset, a jump's target, or a comparison's mask of outcomes.
  int32_t number = 0;
  Flow flow = Flow::Next;
  bool runs_if = true;  ///< The value that the guard must have.
  Rounding rounding = Rounding::Nearest;
  Space space = Space::Generic;
  uint8_t count = 1;  ///< Of a vector's elements.
  bool flushes = false;
  bool saturates = false;
  int line = 0;
};

/// A range of addresses, and the host memory that stands for it.
struct Region {
  uint64_t start = 0;
  std::span<uint8_t> bytes;
};

/// The allocation around an address, or an empty region.
using GlobalMemory = std::function<Region(uint64_t address)>;

/// Where a space appears among generic addresses. All lie below any global address.
constexpr uint64_t window_of(Space space) {
  return space <= Space::Global ? 0 : uint64_t{static_cast<uint8_t>(space)} << 32U;
}

struct Thread {
  uint64_t* registers = nullptr;
  std::span<uint8_t> local;
  std::span<uint8_t> shared;
  std::span<uint8_t> parameters;
  std::span<uint8_t> constants;
  const GlobalMemory* global = nullptr;
  bool carry = false;
  std::array<Region, 2> recent;  ///< Spares most searches for an allocation.
};

}  // namespace ptx
