// What the kernels of programs have packed from frozen tensors. Plans for all sizes share it.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "halograd/internal/pack.h"
#include "runtime/base/memory.h"

namespace halograd::internal {

class KeptStages {
 public:
  struct Stage {
    std::mutex filling;
    std::atomic<bool> is_filled{false};
    OwnedMemory memory;
  };

  /// `layout` is a hash of how the kernel sees the tensor.
  Stage& find(hg_kernel kernel, const char* tensor, uint64_t layout) {
    const std::lock_guard lock(mutex_);
    return stages_[{reinterpret_cast<uintptr_t>(kernel), tensor, layout}];
  }

  /// What was packed from that memory is packed again. No kernel may be running.
  void expire(const char* first, const char* end) {
    for (auto& [key, stage] : stages_) {
      if (first <= std::get<1>(key) && std::get<1>(key) < end) stage.is_filled = false;
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<uintptr_t, const char*, uint64_t>, Stage> stages_;
};

}  // namespace halograd::internal
