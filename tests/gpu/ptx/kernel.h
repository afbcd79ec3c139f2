// An entry of a PTX module, decoded once, and its launches on the CPU.
#pragma once

#include "tests/gpu/ptx/machine.h"
#include "tests/gpu/ptx/syntax.h"

namespace ptx {

/// The first slots of every kernel. Each of the special registers has one for x, y and z.
enum : uint8_t {
  kTrue = 0,
  kDiscarded = 1,
  kThreadIndex = 2,
  kThreadCount = 5,
  kBlockIndex = 8,
  kBlockCount = 11,
  kFixedSlots = 14,
};

struct Place {
  size_t offset;
  size_t bytes;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  Slot slots = kFixedSlots;
  std::vector<std::pair<Slot, uint64_t>> literals;
  std::vector<Place> parameters;
  size_t parameter_bytes = 0;
  size_t local_bytes = 0;
  std::vector<uint8_t> constants;
  uint32_t most_threads = 0;
  bool has_barriers = false;
};

/// With all that the entry calls. Throws Unsupported, also for approximations outside f64 math.
Kernel decode(const Module& module, const std::string& entry);

struct Grid {
  std::array<uint32_t, 3> blocks;
  std::array<uint32_t, 3> threads;
  size_t shared_bytes = 0;
};

/// Runs one block after the other, and in it one thread after the other from barrier to barrier.
/// Shared and local memory start as NaNs. Throws Fault.
void launch(const Kernel& kernel, const Grid& grid, std::vector<uint8_t> parameters,
            const GlobalMemory& global);

}  // namespace ptx
