#include "runtime/model/workspace.h"

#include "runtime/base/thread_pool.h"

namespace halograd::internal {

Workspace::Workspace() {
  scratch_.source = {[](void* self, size_t bytes, size_t /*alignment*/) {
                       return static_cast<Workspace*>(self)->take(bytes);
                     },
                     [](void* self, void* memory) {
                       static_cast<Workspace*>(self)->give_back(static_cast<char*>(memory));
                     },
                     this};
}

Workspace::Stack* Workspace::stack_of(std::thread::id thread) {
  for (Stack& stack : stacks_) {
    if (stack.owner == thread) return &stack;
  }
  return nullptr;
}

void* Workspace::take(size_t bytes) {
  const std::thread::id self = std::this_thread::get_id();
  Stack* stack = stack_of(self);
  for (auto next = stacks_.begin(); stack == nullptr && next != stacks_.end(); ++next) {
    std::thread::id nobody;
    if (next->owner.compare_exchange_strong(nobody, self)) stack = &*next;
  }
  if (stack == nullptr) return allocate_owned(bytes).release();
  const size_t start = stack->blocks.empty() ? 0 : stack->blocks[stack->blocks.size() - 1].end;
  const bool fits = stack->memory != nullptr && start + bytes <= capacity_;
  char* memory = fits ? stack->memory.get() + start : allocate_owned(bytes).release();
  if (memory == nullptr) return nullptr;
  stack->blocks.push_back({memory, start + bytes});
  stack->most = std::max(stack->most, start + bytes);
  return memory;
}

void Workspace::give_back(char* memory) {
  Stack* stack = stack_of(std::this_thread::get_id());
  if (stack == nullptr) return Free()(memory);
  auto& blocks = stack->blocks;
  Block* block = std::ranges::find(blocks, memory, &Block::memory);
  if (block == blocks.end()) return Free()(memory);
  if (stack->memory == nullptr || block->end > capacity_) Free()(memory);
  block->memory = nullptr;
  while (!blocks.empty() && blocks[blocks.size() - 1].memory == nullptr) blocks.pop_back();
}

void Workspace::settle(bool is_new) {
  // The caller's thread may not be one of its pool's.
  const size_t threads = kernel_context(true).hooks.threads + 1;
  while (stacks_.size() < threads) stacks_.emplace_back();
  size_t most = 0;
  for (const Stack& stack : stacks_) most = std::max(most, stack.most);
  // Another time, the thread that holds a kernel's own buffers may take its largest task too. A
  // stack costs only the pages that its thread touches.
  const bool grows = most > (is_new ? capacity_ / 2 : capacity_);
  if (grows) capacity_ = 2 * most;
  for (Stack& stack : stacks_) {
    stack.owner = std::thread::id();
    if (grows) stack.memory.reset();
    if (stack.memory == nullptr && capacity_ > 0) stack.memory = allocate_owned(capacity_);
  }
}

}  // namespace halograd::internal
