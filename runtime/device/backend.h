// What the runtime needs of a driver. CUDA and OpenCL are behind it.
#pragma once

#include <memory>
#include <string>

#include "halograd/device.h"
#include "halograd/internal/pack.h"

namespace halograd::internal {

/// A point in a stream's work.
using Event = std::shared_ptr<void>;

/// One of a driver's contexts on one device. It is never destroyed, and any thread may use it.
/// Work is only queued on `stream`. Failures go through fail_on_device().
class Backend {
 public:
  enum class Direction : uint8_t { ToDevice, ToHost, Within };

  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string description() const = 0;

  /// Null if there is no memory.
  virtual void* allocate(size_t bytes) = 0;
  /// Queued work may still use the memory. The context need not be current.
  virtual void free(void* memory) noexcept = 0;
  /// Memory to which a copy need not wait. It is never freed.
  virtual void* allocate_on_host(size_t bytes) = 0;

  /// Whether the stream's work is being recorded into a graph, to run later and many times.
  [[nodiscard]] virtual bool is_captured(void* stream) const = 0;

  virtual void launch(void* stream, const hg_launch& grid) = 0;
  virtual void fill(void* stream, void* to, uint32_t word, size_t count) = 0;
  virtual void copy(void* stream, Direction direction, void* to, const void* from,
                    size_t bytes) = 0;

  virtual Event record(void* stream) = 0;
  /// Holds back the stream's further work, but not the host.
  virtual void order_after(void* stream, const Event& event) = 0;
  virtual void wait_for_event(const Event& event) = 0;
  virtual void wait_for_stream(void* stream) = 0;
  virtual void wait_for_all() = 0;
};

/// The thread's current context if it is on the device. Else it pushes the device's primary one,
/// and sets `pushed`, and leave_cuda() must follow.
Backend& enter_cuda(int index, bool& pushed);
void leave_cuda() noexcept;

Backend& opencl_backend(int index);

/// Names the op and the device of this thread's innermost DeviceScope. `why` follows that name.
[[noreturn]] void fail_on_device(const std::string& why, ErrorKind kind = ErrorKind::Device);
/// These two serve the same scope. The first frees the blocks that its context keeps for reuse.
void give_up_cached_blocks();
void* allocate_for_good(size_t bytes);
void check_device_exists(int index, int count);
/// Refuses a launch that needs more of `what` than the device has.
void check_limit(const char* what, int64_t needed, int64_t most);

}  // namespace halograd::internal
