// What a device's kernel gets as its first argument. Its host code launches through this.
#pragma once

#include <exception>

#include "halograd/internal/pack.h"

namespace halograd::internal {

/// It serves this thread's innermost DeviceScope.
struct DeviceKernelContext {
  DeviceKernelContext();

  hg_kernel_context hooks;
  /// The first, since no exception may pass through a kernel. Nothing is launched after it.
  std::exception_ptr failure;
};

}  // namespace halograd::internal
