// What the rest of the project asks of devices, beside running plans on them.
#pragma once

#include <string>

#include "halograd/device.h"

namespace halograd::internal {

inline bool is_cpu(Device device) { return device.kind == Device::Kind::Cpu; }

/// "cpu", "cuda" or "opencl".
const char* kind_name(Device::Kind kind);

/// Refuses a kind or an index that no device can have.
void check_device(std::string_view op, Device device);

/// The name that its driver gives it, such as "NVIDIA H100". Throws if it cannot be used.
std::string device_description(Device device);

/// That of the innermost UseDevice.
Device default_device();

/// This thread's stream on a device. It must be a CUDA one.
void*& stream_of(std::string_view op, Device device);

/// Returns the cached memory of all devices to their drivers.
void release_cached_device_memory();

}  // namespace halograd::internal
