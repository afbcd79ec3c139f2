// Any device of OpenCL 1.2, with a context and one in-order queue of the runtime's own.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "runtime/device/driver_library.h"
#include "runtime/device/opencl_api.h"

namespace halograd::internal {
namespace {

using opencl::Handle;

bool lacks_memory(opencl::Result result) {
  return result == opencl::kNoMemoryForBuffer || result == opencl::kNoMemoryOnHost;
}

void check_opencl(opencl::Result result, const char* function, const std::string& log = "") {
  if (result == opencl::kSuccess) return;
  fail_on_device(
      std::string("has failed in ") + function + " with the code " + std::to_string(result) + log,
      lacks_memory(result) ? ErrorKind::OutOfMemory : ErrorKind::Device);
}

/// What the process has already goes first, since tools such as Oclgrind are preloaded.
const char* opencl_file() {
  return dlsym(RTLD_DEFAULT, "clGetPlatformIDs") == nullptr ? "libOpenCL.so.1" : nullptr;
}

struct OpenClDriver : DriverLibrary {
  OpenClDriver() : DriverLibrary(opencl_file(), "OpenCL's library") {}

  template <class Value>
  Value ask(Handle device, uint32_t what) const {
    Value value{};
    check_opencl(clGetDeviceInfo(device, what, sizeof value, &value, nullptr), "clGetDeviceInfo");
    return value;
  }

  /// Of all platforms, the GPUs first. Having none is an error to both of these functions.
  [[nodiscard]] std::vector<Handle> devices() const {
    std::array<Handle, 16> platforms{};
    std::vector<Handle> all;
    ptrdiff_t gpus = 0;
    clGetPlatformIDs(platforms.size(), platforms.data(), nullptr);
    for (Handle platform : platforms) {
      if (platform == nullptr) break;
      std::array<Handle, 64> own{};
      clGetDeviceIDs(platform, opencl::kAllDevices, own.size(), own.data(), nullptr);
      for (Handle device : own) {
        if (device == nullptr) break;
        const bool is_gpu = (ask<uint64_t>(device, opencl::kDeviceType) & opencl::kGpu) != 0;
        all.insert(is_gpu ? all.begin() + gpus++ : all.end(), device);
      }
    }
    return all;
  }

  HG_DRIVER_FUNCTION(opencl, clGetPlatformIDs);
  HG_DRIVER_FUNCTION(opencl, clGetDeviceIDs);
  HG_DRIVER_FUNCTION(opencl, clGetDeviceInfo);
  HG_DRIVER_FUNCTION(opencl, clCreateContext);
  HG_DRIVER_FUNCTION(opencl, clCreateCommandQueue);
  HG_DRIVER_FUNCTION(opencl, clCreateBuffer);
  HG_DRIVER_FUNCTION(opencl, clCreateProgramWithSource);
  HG_DRIVER_FUNCTION(opencl, clBuildProgram);
  HG_DRIVER_FUNCTION(opencl, clGetProgramBuildInfo);
  HG_DRIVER_FUNCTION(opencl, clCreateKernel);
  HG_DRIVER_FUNCTION(opencl, clGetKernelWorkGroupInfo);
  HG_DRIVER_FUNCTION(opencl, clSetKernelArg);
  HG_DRIVER_FUNCTION(opencl, clEnqueueNDRangeKernel);
  HG_DRIVER_FUNCTION(opencl, clEnqueueFillBuffer);
  HG_DRIVER_FUNCTION(opencl, clEnqueueWriteBuffer);
  HG_DRIVER_FUNCTION(opencl, clEnqueueReadBuffer);
  HG_DRIVER_FUNCTION(opencl, clEnqueueCopyBuffer);
  HG_DRIVER_FUNCTION(opencl, clEnqueueMarkerWithWaitList);
  HG_DRIVER_FUNCTION(opencl, clWaitForEvents);
  HG_DRIVER_FUNCTION(opencl, clFlush);
  HG_DRIVER_FUNCTION(opencl, clFinish);
  HG_DRIVER_FUNCTION(opencl, clReleaseEvent);
  HG_DRIVER_FUNCTION(opencl, clReleaseProgram);
  HG_DRIVER_FUNCTION(opencl, clReleaseMemObject);
  HG_DRIVER_FUNCTION(opencl, clReleaseContext);
};

const OpenClDriver& opencl_driver() {
  static const OpenClDriver driver;
  return driver;
}

/// OpenCL 1.2 has no addresses, so each buffer gets a range of its own, where no host's can lie.
uintptr_t made_up_address(size_t bytes) {
  constexpr uintptr_t kPage = 4096;
  static std::atomic<uintptr_t> next{uintptr_t{1} << 62};
  return next.fetch_add((bytes / kPage + 2) * kPage);
}

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(Handle device)
      : device_(device), most_shared_bytes_(driver_.ask<int64_t>(device, opencl::kLocalBytes)) {
    if (driver_.ask<uint64_t>(device, opencl::kDoubleFeatures) == 0)
      fail_on_device("lacks cl_khr_fp64, which the kernels need", ErrorKind::Unsupported);
    const auto features = driver_.ask<uint64_t>(device, opencl::kSingleFeatures);
    if ((features & opencl::kRoundsDivisionAndRoots) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    opencl::Result result = opencl::kSuccess;
    context_ = driver_.clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &result);
    check_opencl(result, "clCreateContext");
    queue_ = driver_.clCreateCommandQueue(context_, device_, 0, &result);
    if (result != opencl::kSuccess) driver_.clReleaseContext(context_);
    check_opencl(result, "clCreateCommandQueue");
  }

  void finish() noexcept { driver_.clFinish(queue_); }

  /// All is left to the system. At exit the driver's thread-local state is gone, and a call of
  /// Oclgrind's then corrupts the heap.
  void abandon() noexcept {
    const std::lock_guard lock(mutex_);
    buffers_.clear();
  }

  [[nodiscard]] std::string description() const override {
    return driver_.ask<std::array<char, 1024>>(device_, opencl::kDeviceName).data();
  }

  void* allocate(size_t bytes) override {
    opencl::Result result = opencl::kSuccess;
    Handle buffer =
        driver_.clCreateBuffer(context_, opencl::kReadAndWrite, bytes, nullptr, &result);
    if (result == opencl::kBadBufferSize || lacks_memory(result)) return nullptr;
    check_opencl(result, "clCreateBuffer");
    const uintptr_t address = made_up_address(bytes);
    const std::lock_guard lock(mutex_);
    buffers_[address] = {buffer, bytes};
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void free(void* memory) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto buffer = buffers_.find(reinterpret_cast<uintptr_t>(memory));
    if (buffer == buffers_.end()) return;
    driver_.clReleaseMemObject(buffer->second.handle);
    buffers_.erase(buffer);
  }

  void* allocate_on_host(size_t bytes) override { return operator new(bytes); }

  [[nodiscard]] bool is_captured(void* /*stream*/) const override { return false; }

  void launch(void* /*stream*/, const hg_launch& grid) override {
    const std::lock_guard lock(mutex_);
    const Kernel& kernel = kernel_of(grid);
    check_limit("threads in a block", int64_t{grid.threads[0]} * grid.threads[1] * grid.threads[2],
                static_cast<int64_t>(kernel.most_threads));
    check_limit("bytes of shared memory", grid.shared_bytes, most_shared_bytes_);
    uint32_t next = 0;
    const auto pass = [&](size_t size, const void* value) {
      check_opencl(driver_.clSetKernelArg(kernel.handle, next++, size, value), "clSetKernelArg");
    };
    for (int index = 0; index < grid.argument_count; ++index) {
      if (grid.is_buffer[index] == 0) {
        pass(grid.sizes[index], grid.arguments[index]);
        continue;
      }
      const void* address = *static_cast<const void* const*>(grid.arguments[index]);
      const Place place = address == nullptr ? Place{} : place_of(address);
      pass(sizeof place.buffer, static_cast<const void*>(&place.buffer));
      pass(sizeof place.offset, &place.offset);
    }
    pass(std::max(grid.shared_bytes, 1), nullptr);
    std::array<size_t, 3> in_block{};
    std::array<size_t, 3> all{};
    for (size_t dim = 0; dim < all.size(); ++dim) {
      in_block.at(dim) = grid.threads[dim];
      all.at(dim) = in_block.at(dim) * grid.blocks[dim];
    }
    enqueue("clEnqueueNDRangeKernel", driver_.clEnqueueNDRangeKernel, kernel.handle, all.size(),
            nullptr, all.data(), in_block.data(), 0, nullptr, nullptr);
    check_queued(driver_.clFlush(queue_), "clFlush");
  }

  void fill(void* /*stream*/, void* to, uint32_t word, size_t count) override {
    const std::lock_guard lock(mutex_);
    const auto [buffer, offset] = place_of(to);
    enqueue("clEnqueueFillBuffer", driver_.clEnqueueFillBuffer, buffer, &word, sizeof word, offset,
            count * sizeof word, 0, nullptr, nullptr);
  }

  void copy(void* /*stream*/, Direction direction, void* to, const void* from,
            size_t bytes) override {
    const std::lock_guard lock(mutex_);
    const auto [buffer, offset] = place_of(direction == Direction::ToDevice ? to : from);
    if (direction == Direction::ToDevice) {
      enqueue("clEnqueueWriteBuffer", driver_.clEnqueueWriteBuffer, buffer, 0, offset, bytes, from,
              0, nullptr, nullptr);
    } else if (direction == Direction::ToHost) {
      enqueue("clEnqueueReadBuffer", driver_.clEnqueueReadBuffer, buffer, 0, offset, bytes, to, 0,
              nullptr, nullptr);
    } else {
      const Place target = place_of(to);
      enqueue("clEnqueueCopyBuffer", driver_.clEnqueueCopyBuffer, buffer, target.buffer, offset,
              target.offset, bytes, 0, nullptr, nullptr);
    }
  }

  Event record(void* /*stream*/) override {
    Handle event = nullptr;
    enqueue("clEnqueueMarkerWithWaitList", driver_.clEnqueueMarkerWithWaitList, 0, nullptr, &event);
    return {event, driver_.clReleaseEvent};
  }

  /// The one queue runs in order.
  void order_after(void* /*stream*/, const Event& /*event*/) override {}
  void wait_for_event(const Event& event) override {
    Handle handle = event.get();
    check_queued(driver_.clWaitForEvents(1, &handle), "clWaitForEvents");
  }
  void wait_for_stream(void* /*stream*/) override { wait_for_all(); }
  void wait_for_all() override { check_queued(driver_.clFinish(queue_), "clFinish"); }

 private:
  struct Buffer {
    Handle handle;
    size_t bytes;
  };
  struct Place {
    Handle buffer = nullptr;
    uint64_t offset = 0;
  };
  struct Kernel {
    Handle handle = nullptr;
    size_t most_threads = 0;
  };
  struct Program {
    Handle handle = nullptr;
    std::map<std::string, Kernel, std::less<>> kernels;
  };

  /// A driver may allocate a buffer only when a command first uses it. A command that it has
  /// refused has had no effect, so it can be given again.
  template <class Function, class... Arguments>
  void enqueue(const char* name, Function function, Arguments... arguments) {
    opencl::Result result = function(queue_, arguments...);
    if (lacks_memory(result)) {
      give_up_cached_blocks();
      wait_for_all();  // A released buffer stays until the commands that use it are done.
      result = function(queue_, arguments...);
    }
    check_opencl(result, name);
  }

  /// Work that was queued already may be lost, so only the caller can try again.
  static void check_queued(opencl::Result result, const char* function) {
    if (lacks_memory(result)) give_up_cached_blocks();
    check_opencl(result, function);
  }

  [[nodiscard]] Place place_of(const void* memory) const {
    const auto address = reinterpret_cast<uintptr_t>(memory);
    const auto found = buffers_.lower_bound(address);
    if (found == buffers_.end() || address - found->first > found->second.bytes) {
      fail_on_device("was given an address that is not within one of its tensors",
                     ErrorKind::InvalidArgument);
    }
    return {found->second.handle, address - found->first};
  }

  const Kernel& kernel_of(const hg_launch& grid) {
    Program& program = programs_[grid.source];
    if (program.handle == nullptr) program.handle = build(grid.source);
    const auto known = program.kernels.find(std::string_view(grid.name));
    if (known != program.kernels.end()) return known->second;
    opencl::Result result = opencl::kSuccess;
    Handle handle = driver_.clCreateKernel(program.handle, grid.name, &result);
    check_opencl(result, "clCreateKernel");
    Kernel& kernel = program.kernels[grid.name] = {handle};
    check_opencl(
        driver_.clGetKernelWorkGroupInfo(handle, device_, opencl::kMostThreadsOfKernel,
                                         sizeof kernel.most_threads, &kernel.most_threads, nullptr),
        "clGetKernelWorkGroupInfo");
    return kernel;
  }

  Handle build(const char* source) const {
    opencl::Result result = opencl::kSuccess;
    Handle program = driver_.clCreateProgramWithSource(context_, 1, &source, nullptr, &result);
    check_opencl(result, "clCreateProgramWithSource");
    result = driver_.clBuildProgram(program, 1, &device_, options_.c_str(), nullptr, nullptr);
    if (result == opencl::kSuccess) return program;
    size_t size = 0;
    driver_.clGetProgramBuildInfo(program, device_, opencl::kBuildLog, 0, nullptr, &size);
    std::string log(size, 0);
    driver_.clGetProgramBuildInfo(program, device_, opencl::kBuildLog, size, log.data(), nullptr);
    driver_.clReleaseProgram(program);
    log.resize(std::strlen(log.c_str()));
    fail_on_device("cannot build a kernel, with the code " + std::to_string(result) + ":\n" + log);
  }

  const OpenClDriver& driver_ = opencl_driver();
  Handle device_;
  int64_t most_shared_bytes_;
  std::string options_ = "-w";  ///< Some compilers print their warnings.
  Handle context_ = nullptr;
  Handle queue_ = nullptr;
  std::recursive_mutex mutex_;  ///< enqueue() may free buffers.
  std::map<uintptr_t, Buffer, std::greater<>> buffers_;
  std::map<const char*, Program> programs_;
};

class OpenClDevices {
 public:
  static OpenClDevices& instance() {
    // Never destroyed, since static tensors may be released after it would be.
    static OpenClDevices& devices = *new OpenClDevices;
    return devices;
  }

  Backend& backend(int index) {
    check_device_exists(index, static_cast<int>(devices_.size()));
    const std::lock_guard lock(mutex_);
    if (closed_) fail_on_device("cannot be used while the process ends", ErrorKind::Unsupported);
    const auto [found, is_new] = backends_.try_emplace(index, devices_[index]);
    // Handlers run in reverse, so this one precedes those of the driver that has just started.
    if (is_new) std::atexit([] { instance().wind_down(true); });
    return found->second;
  }

  void wind_down(bool closes) noexcept {
    if (driver_.is_inherited()) return;
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    closed_ = closes;
    thread_local bool has_waited = false;
    for (auto& [index, backend] : backends_) {
      if (!has_waited) backend.finish();
      if (closes) backend.abandon();
    }
    has_waited = true;
  }

 private:
  const OpenClDriver& driver_ = opencl_driver();
  std::vector<Handle> devices_ = driver_.devices();
  std::mutex mutex_;
  std::map<int, OpenClBackend> backends_;
  bool closed_ = false;
};

/// A driver may still compile queued kernels while exit() destroys its compiler's statics. A
/// thread's own destructors come before those.
struct FinishAtThreadEnd {
  ~FinishAtThreadEnd() { devices.wind_down(false); }

  OpenClDevices& devices;
};

}  // namespace

Backend& opencl_backend(int index) {
  opencl_driver().refuse_if_inherited();
  OpenClDevices& devices = OpenClDevices::instance();
  thread_local const FinishAtThreadEnd finish{devices};
  return devices.backend(index);
}

}  // namespace halograd::internal
