// Aligned buffers that are kept for reuse, so that a training step meets no page faults.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>

#include "halograd/halograd.h"

namespace halograd::internal {

/// The caller's memory, handed out in order and taken back all at once when a C call ends.
struct Scratch {
  char* memory = nullptr;
  size_t capacity = 0;
  std::atomic<size_t> requested{0};  ///< Goes on counting past the capacity.
  hg_allocator source{};             ///< If set, it has all requests instead, those of tasks too.
};

/// That of the C call which this thread is running, or null.
Scratch*& active_scratch();

/// Has this thread's requests go to `scratch`, for as long as it lives.
class UseScratch {
 public:
  explicit UseScratch(Scratch* scratch) : outer_(std::exchange(active_scratch(), scratch)) {}
  UseScratch(const UseScratch&) = delete;
  UseScratch& operator=(const UseScratch&) = delete;
  ~UseScratch() { active_scratch() = outer_; }

 private:
  Scratch* outer_;
};

/// From `scratch` while that lasts. Null if there is no memory.
void* allocate(size_t bytes, Scratch* scratch = active_scratch()) noexcept;
/// Throws instead. `what` is the op's argument in the message.
void* allocate_or_refuse(std::string_view op, std::string_view what, size_t bytes);
void release(void* memory) noexcept;

struct Free {
  void operator()(char* memory) const { std::free(memory); }
};
using OwnedMemory = std::unique_ptr<char, Free>;
/// Aligned as by allocate(), but straight from the system. Null if there is no memory.
OwnedMemory allocate_owned(size_t bytes) noexcept;
/// The same in `owner`, as memory that release() takes and leaves alone.
void* allocate_in(OwnedMemory& owner, size_t bytes) noexcept;

/// For the search for faults: it gets all requests, with no header and no padding.
struct ExactAllocator {
  void* (*allocate)(size_t bytes);
  bool (*release)(void* memory);  ///< False for memory that is not its own.
};
inline std::atomic<const ExactAllocator*> exact_allocator{nullptr};

inline std::atomic<bool> callers_allocator_is_set{false};
inline bool has_callers_allocator() {
  return callers_allocator_is_set || exact_allocator != nullptr;
}

/// Returns the kept buffers to the system, and with them whatever else malloc holds unused.
void release_cached_buffers();

/// They spare streaming kernels most of their TLB misses.
void ask_for_huge_pages(void* memory, size_t bytes);

/// Null restores the cache.
void set_allocator(const hg_allocator* allocator);

}  // namespace halograd::internal
