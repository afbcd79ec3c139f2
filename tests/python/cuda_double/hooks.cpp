// What PyTorch's dispatcher and autograd need to know of a kind of device: which one is current.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <utility>

namespace at {
namespace {

thread_local Device current(kCUDA, 0);

/// It shows one stream for each device, so autograd never waits for another.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Device getDevice() const override { return current; }
  Device exchangeDevice(Device device) const override { return std::exchange(current, device); }
  void setDevice(Device device) const override { current = device; }
  void uncheckedSetDevice(Device device) const noexcept override { current = device; }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
};

}  // namespace

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*unused*/) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*index*/) const override { return true; }
};

C10_REGISTER_GUARD_IMPL(CUDA, Guard)
REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace at
