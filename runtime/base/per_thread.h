#pragma once

#include <memory>
#include <new>

namespace halograd::internal {

/// This thread's T. Null if there is no memory for it, and once the thread is ending, when other
/// destructors may still call ops.
template <class T>
T* per_thread() noexcept {
  thread_local T* instance = nullptr;
  thread_local bool ended = false;
  if (instance != nullptr || ended) return instance;
  struct Owner {
    std::unique_ptr<T> held;
    ~Owner() {
      instance = nullptr;
      ended = true;
    }
  };
  thread_local Owner owner;
  owner.held.reset(new (std::nothrow) T());
  return instance = owner.held.get();
}

}  // namespace halograd::internal
