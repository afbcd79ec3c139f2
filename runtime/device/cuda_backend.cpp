// NVIDIA's GPUs, in the caller's context and on the caller's stream.
#include <array>
#include <map>
#include <mutex>

#include "runtime/device/assertions.h"
#include "runtime/device/cuda_driver.h"
#include "runtime/device/driver_library.h"
#include "runtime/device/ptx_constants.h"

namespace halograd::internal {
namespace {

using cuda::Handle;

struct CudaDriver : DriverLibrary {
  CudaDriver() : DriverLibrary("libcuda.so.1", "NVIDIA's driver") {
    const cuda::Result started = cuInit(0);
    if (started == cuda::kNoDevice) return;
    check(started, "cuInit", ErrorKind::Unsupported);
    check(cuDeviceGetCount(&device_count), "cuDeviceGetCount");
  }

  void check(cuda::Result result, const char* function, ErrorKind kind = ErrorKind::Device,
             const char* log = "") const {
    if (result == cuda::kSuccess) return;
    if (result == cuda::kAssertionFailed) throw_failed_assertion();
    const char* name = nullptr;
    const char* text = nullptr;
    cuGetErrorName(result, &name);
    cuGetErrorString(result, &text);
    std::string why = std::string("has failed in ") + function + " with ";
    why += name == nullptr ? "the code " + std::to_string(result) : name;
    if (text != nullptr) why.append(": ").append(text);
    if (*log != 0) why.append("\n").append(log);
    fail_on_device(why, result == cuda::kOutOfMemory ? ErrorKind::OutOfMemory : kind);
  }

  HG_DRIVER_FUNCTION(cuda, cuInit);
  HG_DRIVER_FUNCTION(cuda, cuGetErrorName);
  HG_DRIVER_FUNCTION(cuda, cuGetErrorString);
  HG_DRIVER_FUNCTION(cuda, cuDeviceGetCount);
  HG_DRIVER_FUNCTION(cuda, cuDeviceGet);
  HG_DRIVER_FUNCTION(cuda, cuDeviceGetName);
  HG_DRIVER_FUNCTION(cuda, cuDeviceGetAttribute);
  HG_DRIVER_FUNCTION(cuda, cuDevicePrimaryCtxRetain);
  HG_DRIVER_FUNCTION(cuda, cuCtxGetCurrent);
  HG_DRIVER_FUNCTION(cuda, cuCtxGetDevice);
  HG_DRIVER_FUNCTION(cuda, cuCtxPushCurrent_v2);
  HG_DRIVER_FUNCTION(cuda, cuCtxPopCurrent_v2);
  HG_DRIVER_FUNCTION(cuda, cuCtxSynchronize);
  HG_DRIVER_FUNCTION(cuda, cuModuleLoadDataEx);
  HG_DRIVER_FUNCTION(cuda, cuModuleGetFunction);
  HG_DRIVER_FUNCTION(cuda, cuLaunchKernel);
  HG_DRIVER_FUNCTION(cuda, cuMemAlloc_v2);
  HG_DRIVER_FUNCTION(cuda, cuMemFree_v2);
  HG_DRIVER_FUNCTION(cuda, cuMemAllocHost_v2);
  HG_DRIVER_FUNCTION(cuda, cuMemsetD32Async);
  HG_DRIVER_FUNCTION(cuda, cuMemcpyHtoDAsync_v2);
  HG_DRIVER_FUNCTION(cuda, cuMemcpyDtoHAsync_v2);
  HG_DRIVER_FUNCTION(cuda, cuMemcpyDtoDAsync_v2);
  HG_DRIVER_FUNCTION(cuda, cuStreamIsCapturing);
  HG_DRIVER_FUNCTION(cuda, cuThreadExchangeStreamCaptureMode);
  HG_DRIVER_FUNCTION(cuda, cuStreamSynchronize);
  HG_DRIVER_FUNCTION(cuda, cuStreamWaitEvent);
  HG_DRIVER_FUNCTION(cuda, cuEventCreate);
  HG_DRIVER_FUNCTION(cuda, cuEventRecord);
  HG_DRIVER_FUNCTION(cuda, cuEventSynchronize);
  HG_DRIVER_FUNCTION(cuda, cuEventDestroy_v2);
  decltype(&cuda::cuCtxGetId) context_id =
      reinterpret_cast<decltype(&cuda::cuCtxGetId)>(find_optional("cuCtxGetId"));
  int device_count = 0;
};

const CudaDriver& cuda_driver() {
  static const CudaDriver driver;
  return driver;
}

/// For making what is kept for good. A graph need not repeat that, so it must not spoil a capture.
class OutsideCapture {
 public:
  OutsideCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const CudaDriver& driver_ = cuda_driver();
  int mode_ = cuda::kRelaxedCapture;
};

cuda::Address cuda_address(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

class CudaBackend final : public Backend {
 public:
  CudaBackend(Handle context, int device) : context_(context), device_(device) {
    const int major = attribute(cuda::kCapabilityMajor);
    if (major < 8) {
      fail_on_device("has compute capability " + std::to_string(major) + "." +
                         std::to_string(attribute(cuda::kCapabilityMinor)) +
                         ", but the kernels need 8.0",
                     ErrorKind::Unsupported);
    }
    most_threads_ = attribute(cuda::kMostThreadsInBlock);
    most_shared_bytes_ = attribute(cuda::kMostSharedBytes);
    for (int dim = 0; dim < 3; ++dim) {
      most_threads_along_.at(dim) = attribute(cuda::kMostThreadsInX + dim);
      most_blocks_along_.at(dim) = attribute(cuda::kMostBlocksInX + dim);
    }
  }

  [[nodiscard]] std::string description() const override {
    std::array<char, 256> name{};
    driver_.check(driver_.cuDeviceGetName(name.data(), name.size() - 1, device_),
                  "cuDeviceGetName");
    return name.data();
  }

  void* allocate(size_t bytes) override {
    cuda::Address address = 0;
    const cuda::Result result = driver_.cuMemAlloc_v2(&address, bytes);
    if (result == cuda::kOutOfMemory) return nullptr;
    driver_.check(result, "cuMemAlloc");
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void free(void* memory) noexcept override {
    if (driver_.cuCtxPushCurrent_v2(context_) != cuda::kSuccess) return;
    driver_.cuMemFree_v2(cuda_address(memory));
    leave_cuda();
  }

  void* allocate_on_host(size_t bytes) override {
    const OutsideCapture outside;
    void* memory = nullptr;
    driver_.check(driver_.cuMemAllocHost_v2(&memory, bytes), "cuMemAllocHost");
    return memory;
  }

  [[nodiscard]] bool is_captured(void* stream) const override {
    int status = cuda::kNotCaptured;
    driver_.check(driver_.cuStreamIsCapturing(stream, &status), "cuStreamIsCapturing");
    return status != cuda::kNotCaptured;
  }

  void launch(void* stream, const hg_launch& grid) override {
    for (int dim = 0; dim < 3; ++dim) {
      check_limit("blocks", grid.blocks[dim], most_blocks_along_.at(dim));
      check_limit("threads in a block", grid.threads[dim], most_threads_along_.at(dim));
    }
    check_limit("threads in a block", int64_t{grid.threads[0]} * grid.threads[1] * grid.threads[2],
                most_threads_);
    check_limit("bytes of shared memory", grid.shared_bytes, most_shared_bytes_);
    driver_.check(
        driver_.cuLaunchKernel(function_of(grid), grid.blocks[0], grid.blocks[1], grid.blocks[2],
                               grid.threads[0], grid.threads[1], grid.threads[2], grid.shared_bytes,
                               stream, const_cast<void**>(grid.arguments), nullptr),
        "cuLaunchKernel");
  }

  void fill(void* stream, void* to, uint32_t word, size_t count) override {
    driver_.check(driver_.cuMemsetD32Async(cuda_address(to), word, count, stream),
                  "cuMemsetD32Async");
  }

  void copy(void* stream, Direction direction, void* to, const void* from, size_t bytes) override {
    if (direction == Direction::ToDevice) {
      driver_.check(driver_.cuMemcpyHtoDAsync_v2(cuda_address(to), from, bytes, stream),
                    "cuMemcpyHtoDAsync");
    } else if (direction == Direction::ToHost) {
      driver_.check(driver_.cuMemcpyDtoHAsync_v2(to, cuda_address(from), bytes, stream),
                    "cuMemcpyDtoHAsync");
    } else {
      driver_.check(
          driver_.cuMemcpyDtoDAsync_v2(cuda_address(to), cuda_address(from), bytes, stream),
          "cuMemcpyDtoDAsync");
    }
  }

  Event record(void* stream) override {
    Handle handle = nullptr;
    driver_.check(driver_.cuEventCreate(&handle, cuda::kEventWithoutTiming), "cuEventCreate");
    Event event(handle, driver_.cuEventDestroy_v2);
    driver_.check(driver_.cuEventRecord(handle, stream), "cuEventRecord");
    return event;
  }

  void order_after(void* stream, const Event& event) override {
    driver_.check(driver_.cuStreamWaitEvent(stream, event.get(), 0), "cuStreamWaitEvent");
  }
  void wait_for_event(const Event& event) override {
    driver_.check(driver_.cuEventSynchronize(event.get()), "cuEventSynchronize");
  }
  void wait_for_stream(void* stream) override {
    driver_.check(driver_.cuStreamSynchronize(stream), "cuStreamSynchronize");
  }
  void wait_for_all() override { driver_.check(driver_.cuCtxSynchronize(), "cuCtxSynchronize"); }

 private:
  /// A kernel's source and its entry. Both texts are part of a pack.
  using Entry = std::pair<const char*, const char*>;
  /// By the small arguments that each has as constants.
  using Variants = std::map<std::string, Handle>;

  [[nodiscard]] int attribute(int which) const {
    int value = 0;
    driver_.check(driver_.cuDeviceGetAttribute(&value, which, device_), "cuDeviceGetAttribute");
    return value;
  }

  Handle function_of(const hg_launch& grid) {
    // Fewer blocks take about as long as their launch, so they are not worth compiling for.
    constexpr int kFewestBlocks = 32;
    constexpr size_t kMostVariants = 32;
    const std::lock_guard lock(mutex_);
    Variants& variants = functions_[{grid.source, grid.name}];
    read_small_arguments(grid, small_);
    const bool is_full = variants.size() >= kMostVariants && !variants.contains(small_);
    if (grid.blocks[0] < kFewestBlocks || is_full) small_.clear();
    if (const auto known = variants.find(small_); known != variants.end()) return known->second;
    const OutsideCapture outside;
    Handle function = nullptr;
    driver_.check(driver_.cuModuleGetFunction(
                      &function, load(ptx_with_constants(grid, small_).c_str()), grid.name),
                  "cuModuleGetFunction");
    return variants[small_] = function;
  }

  Handle load(const char* ptx) const {
    std::array<char, 2048> log{};
    std::array options{cuda::kErrorLog, cuda::kErrorLogSize};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the size in a pointer.
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    Handle module = nullptr;
    driver_.check(
        driver_.cuModuleLoadDataEx(&module, ptx, options.size(), options.data(), values.data()),
        "cuModuleLoadDataEx", ErrorKind::Device, log.data());
    return module;
  }

  const CudaDriver& driver_ = cuda_driver();
  Handle context_;
  int device_;
  int most_threads_ = 0;
  int most_shared_bytes_ = 0;
  std::array<int, 3> most_threads_along_{};
  std::array<int, 3> most_blocks_along_{};
  std::mutex mutex_;
  std::map<Entry, Variants> functions_;
  std::string small_;
};

class CudaContexts {
 public:
  static CudaContexts& instance() {
    // Never destroyed, since static tensors may be released after it would be.
    static CudaContexts& contexts = *new CudaContexts;
    return contexts;
  }

  Handle primary(int device) {
    const std::lock_guard lock(mutex_);
    if (const auto known = primaries_.find(device); known != primaries_.end()) return known->second;
    Handle context = nullptr;
    driver_.check(driver_.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    return primaries_[device] = context;
  }

  /// The context must be current.
  Backend& backend(Handle context, int device) {
    unsigned long long id = 0;
    if (driver_.context_id != nullptr)
      driver_.check(driver_.context_id(context, &id), "cuCtxGetId");
    const std::lock_guard lock(mutex_);
    return backends_.try_emplace({context, id}, context, device).first->second;
  }

 private:
  const CudaDriver& driver_ = cuda_driver();
  std::mutex mutex_;
  std::map<int, Handle> primaries_;
  /// A new context may get the handle of one that was destroyed, but never its id.
  std::map<std::pair<Handle, unsigned long long>, CudaBackend> backends_;
};

}  // namespace

Backend& enter_cuda(int index, bool& pushed) {
  const CudaDriver& driver = cuda_driver();
  driver.refuse_if_inherited();
  check_device_exists(index, driver.device_count);
  int device = 0;
  driver.check(driver.cuDeviceGet(&device, index), "cuDeviceGet");
  Handle context = nullptr;
  int current = 0;
  driver.check(driver.cuCtxGetCurrent(&context), "cuCtxGetCurrent");
  if (context != nullptr) driver.check(driver.cuCtxGetDevice(&current), "cuCtxGetDevice");
  if (context == nullptr || current != device) {
    context = CudaContexts::instance().primary(device);
    driver.check(driver.cuCtxPushCurrent_v2(context), "cuCtxPushCurrent");
    pushed = true;
  }
  return CudaContexts::instance().backend(context, device);
}

// NOLINTNEXTLINE(bugprone-exception-escape): entering has loaded the driver.
void leave_cuda() noexcept {
  Handle context = nullptr;
  cuda_driver().cuCtxPopCurrent_v2(&context);
}

}  // namespace halograd::internal
