// A framework that owns the CUDA devices which the runtime works on, such as PyTorch.
#pragma once

#include <string>

namespace halograd::internal {

/// Its functions are called with the context current and no lock held.
struct CudaFrontEnd {
  /// Null if there is no memory. What it gives while the stream is captured must outlast the graph.
  void* (*allocate)(size_t bytes, int device_index, void* stream);
  /// Work on that stream may still use the memory, so only that stream may get it again.
  void (*release)(void* memory);
  /// Queues an assertion that the first byte of one of its allocations is not 0. The framework's
  /// own waits know nothing of the runtime, so nothing less makes them fail.
  void (*assert_on_device)(const void* flag, const std::string& message);
  /// Precedes a call whose last bits vary from run to run. It may throw.
  void (*alert_not_deterministic)(const std::string& why);
};

/// Before the first call on a CUDA device, and for good.
void set_cuda_front_end(const CudaFrontEnd& front_end);
/// Null if there is none.
const CudaFrontEnd* cuda_front_end();

}  // namespace halograd::internal
