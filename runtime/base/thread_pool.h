#pragma once

#include <functional>

#include "halograd/internal/pack.h"
#include "halograd/runtime.h"
#include "runtime/base/memory.h"

namespace halograd::internal {

/// What a kernel gets as its first argument.
struct KernelContext {
  hg_kernel_context hooks;
  Scratch* scratch;
  hg_thread_pool callers_pool;
  OwnedMemory* kept;  ///< For `hooks.keep`. If it is null, nothing is kept.
};

/// If `threaded` is false, the kernel stays on this thread.
KernelContext kernel_context(bool threaded);

/// Calls `task` for each index in [0, count), and passes on an exception of any of them. Kernels
/// that a threaded task calls stay on its thread.
void parallel_for(int64_t count, bool threaded, const std::function<void(int64_t)>& task);
/// The same with no allocation, which a std::function of more than a reference may need.
template <class Task>
void parallel_for(int64_t count, bool threaded, const Task& task) {
  parallel_for(count, threaded, std::function<void(int64_t)>(std::cref(task)));
}

/// Null restores our own threads.
void set_thread_pool(const hg_thread_pool* pool);

/// Below this many elements, waking another thread costs more than it saves.
constexpr int64_t kFewestThreadedElements = 32768;

}  // namespace halograd::internal
