#pragma once

#include "halograd/runtime.h"

namespace halograd::check {

class ScopedThreadCount {
 public:
  explicit ScopedThreadCount(int count) { set_thread_count(count); }
  ScopedThreadCount(const ScopedThreadCount&) = delete;
  ScopedThreadCount& operator=(const ScopedThreadCount&) = delete;
  ~ScopedThreadCount() { set_thread_count(before_); }

 private:
  int before_ = thread_count();
};

}  // namespace halograd::check
