// Aligned buffers that are kept for reuse, so that a training step meets no page faults.
#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>

#include "halograd/halograd.h"

namespace halograd::internal {

/// The caller's memory, handed out in order and taken back all at once when a C call ends.
struct Scratch {
  char* memory = nullptr;
  size_t capacity = 0;
  std::atomic<size_t> requested{0};  ///< Goes on counting past the capacity.
};

/// That of the C call which this thread is running, or null.
Scratch*& active_scratch();

/// From `scratch` while that lasts. Null if there is no memory.
void* allocate(size_t bytes, Scratch* scratch = active_scratch()) noexcept;
/// Throws instead. `what` is the op's argument in the message.
void* allocate_or_refuse(std::string_view op, std::string_view what, size_t bytes);
void release(void* memory) noexcept;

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
