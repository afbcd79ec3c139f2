// The scratch space of a model's kernels. Each thread has a stack in it, which grows between calls,
// so a call like an earlier one allocates nothing.
#pragma once

#include <deque>
#include <thread>

#include "runtime/base/inline_vector.h"
#include "runtime/base/memory.h"

namespace halograd::internal {

class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  Scratch* scratch() { return &scratch_; }
  /// Makes room for what has been asked for so far. Only between calls. `is_new` tells
  /// that the last one was the first of its kind.
  void settle(bool is_new);

 private:
  struct Block {
    char* memory;  ///< Null once it is released.
    size_t end;
  };
  struct alignas(64) Stack {
    std::atomic<std::thread::id> owner;
    OwnedMemory memory;
    InlineVector<Block, 64> blocks;
    size_t most = 0;
  };

  Stack* stack_of(std::thread::id thread);
  void* take(size_t bytes);
  void give_back(char* memory);

  Scratch scratch_;
  std::deque<Stack> stacks_;
  size_t capacity_ = 0;  ///< Of each stack.
};

}  // namespace halograd::internal
