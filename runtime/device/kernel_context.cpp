#include "runtime/device/kernel_context.h"

#include "runtime/device/device_scope.h"

namespace halograd::internal {
namespace {

template <class Action>
bool succeeds_for_kernel(void* context, Action action) noexcept {
  std::exception_ptr& failure = static_cast<DeviceKernelContext*>(context)->failure;
  try {
    if (failure == nullptr) action(DeviceScope::innermost());
  } catch (...) {
    failure = std::current_exception();
  }
  return failure == nullptr;
}

void* allocate_on_device(void* context, size_t bytes) {
  void* memory = nullptr;
  succeeds_for_kernel(context, [&](DeviceScope& scope) { memory = scope.allocate_scratch(bytes); });
  return memory;
}

void release_on_device(void* memory) { DeviceScope::innermost().release_scratch(memory); }

int launch_in_turn(void* context, hg_task task, int first, int count, uint8_t* closure) {
  for (int index = first; index < first + count; ++index) {
    if (const int status = task(context, index, closure)) return status;
  }
  return 0;
}

int launch_on_device(void* context, const hg_launch* grid) {
  return succeeds_for_kernel(context, [&](DeviceScope& scope) { scope.launch(*grid); }) ? 0 : -1;
}

}  // namespace

DeviceKernelContext::DeviceKernelContext()
    : hooks{allocate_on_device, release_on_device, launch_in_turn, 1, launch_on_device} {}

}  // namespace halograd::internal
