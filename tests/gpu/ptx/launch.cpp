// Runs the threads of a grid.
#include <algorithm>

#include "tests/gpu/ptx/kernel.h"

namespace ptx {
namespace {

constexpr int32_t kExited = -1;
constexpr uint8_t kUnwritten = 0xFF;

void set_index(uint64_t* registers, uint64_t flat, const std::array<uint32_t, 3>& counts) {
  registers[0] = flat % counts[0];
  registers[1] = flat / counts[0] % counts[1];
  registers[2] = flat / counts[0] / counts[1];
}

uint64_t product(const std::array<uint32_t, 3>& counts) {
  return uint64_t{counts[0]} * counts[1] * counts[2];
}

/// Gives the position after the barrier at which the thread waits, or kExited.
int32_t run_to_barrier(const Kernel& kernel, Thread& thread, int32_t position) {
  const Instruction* code = kernel.code.data();
  const Instruction* next = code + position;
  uint64_t* registers = thread.registers;
  try {
    for (;;) {
      const Instruction& instruction = *next++;
      if (((registers[instruction.guard] & 1U) != 0) != instruction.runs_if) continue;
      if (instruction.flow == Flow::Next) {
        instruction.run(instruction, thread);
      } else if (instruction.flow == Flow::Jump) {
        next = code + instruction.number;
      } else if (instruction.flow == Flow::Call) {
        registers[instruction.slots[0]] = next - code;
        next = code + instruction.number;
      } else if (instruction.flow == Flow::Return) {
        next = code + registers[instruction.slots[0]];
      } else {
        return instruction.flow == Flow::Exit ? kExited : static_cast<int32_t>(next - code);
      }
    }
  } catch (const Fault& fault) {
    throw Fault(kernel.name + ", line " + std::to_string(next[-1].line) + ", block " +
                std::to_string(registers[kBlockIndex]) + ", thread " +
                std::to_string(registers[kThreadIndex]) + ": " + fault.what());
  }
}

class Launch {
 public:
  Launch(const Kernel& kernel, const Grid& grid, std::vector<uint8_t> parameters,
         const GlobalMemory& global)
      : kernel_(kernel),
        grid_(grid),
        // With no barrier, each thread ends before the next starts, and takes over its registers.
        live_(kernel.has_barriers ? product(grid.threads) : 1),
        local_(live_ * kernel.local_bytes),
        shared_(grid.shared_bytes),
        parameters_(std::move(parameters)),
        constants_(kernel.constants),
        thread_{.shared = shared_,
                .parameters = parameters_,
                .constants = constants_,
                .global = &global} {
    registers().resize(std::max(registers().size(), live_ * kernel.slots));
    for (size_t index = 0; index < live_; ++index) {
      switch_to(index);
      for (const auto& [slot, bits] : kernel.literals) thread_.registers[slot] = bits;
      std::ranges::copy(grid.threads, thread_.registers + kThreadCount);
      std::ranges::copy(grid.blocks, thread_.registers + kBlockCount);
    }
  }

  void run_block(uint64_t block) {
    std::ranges::fill(shared_, kUnwritten);
    std::array<uint64_t, 3> block_index{};
    set_index(block_index.data(), block, grid_.blocks);
    const uint64_t threads = product(grid_.threads);
    // The order turns at each barrier, so that a missing one shows whichever way data flows.
    bool is_reversed = block % 2 == 1;
    for (int32_t position = 0; position != kExited; is_reversed = !is_reversed) {
      int32_t reached = kExited;
      for (uint64_t turn = 0; turn < threads; ++turn) {
        const uint64_t index = is_reversed ? threads - 1 - turn : turn;
        switch_to(kernel_.has_barriers ? index : 0);
        if (position == 0) {
          std::ranges::fill(thread_.local, kUnwritten);
          std::ranges::copy(block_index, thread_.registers + kBlockIndex);
          set_index(thread_.registers + kThreadIndex, index, grid_.threads);
        }
        const int32_t own = run_to_barrier(kernel_, thread_, position);
        if (turn > 0 && own != reached) refuse_divergence(std::max(own, reached));
        reached = own;
      }
      position = reached;
    }
  }

 private:
  /// Kept between launches, as clearing them would take longer than most launches do.
  static std::vector<uint64_t>& registers() {
    thread_local std::vector<uint64_t> kept;
    return kept;
  }

  void switch_to(size_t index) {
    thread_.registers = &registers()[index * kernel_.slots];
    thread_.local = std::span(local_).subspan(index * kernel_.local_bytes, kernel_.local_bytes);
  }

  [[noreturn]] void refuse_divergence(int32_t position) const {
    throw Fault(kernel_.name + ", line " + std::to_string(kernel_.code[position - 1].line) +
                ": not all threads of the block reach this barrier");
  }

  const Kernel& kernel_;
  const Grid& grid_;
  size_t live_;
  std::vector<uint8_t> local_;
  std::vector<uint8_t> shared_;
  std::vector<uint8_t> parameters_;
  std::vector<uint8_t> constants_;
  Thread thread_;
};

}  // namespace

void launch(const Kernel& kernel, const Grid& grid, std::vector<uint8_t> parameters,
            const GlobalMemory& global) {
  Launch state(kernel, grid, std::move(parameters), global);
  for (uint64_t block = 0; block < product(grid.blocks); ++block) state.run_block(block);
}

}  // namespace ptx
