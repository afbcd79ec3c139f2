#include "runtime/device/devices.h"

#include <array>
#include <charconv>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"

namespace halograd {
namespace {

constexpr int kMostDevices = 64;
constexpr std::array kKindNames = {"cpu", "cuda", "opencl"};

thread_local Device device_in_use;
thread_local std::array<void*, kMostDevices> cuda_streams{};

bool could_exist(Device device) {
  return device.kind <= Device::Kind::OpenCl && device.index >= 0 &&
         device.index < (internal::is_cpu(device) ? 1 : kMostDevices);
}

}  // namespace

const char* internal::kind_name(Device::Kind kind) {
  return kind <= Device::Kind::OpenCl ? kKindNames.at(static_cast<size_t>(kind)) : "unknown";
}

void internal::check_device(std::string_view op, Device device) {
  if (!could_exist(device)) fail(op, "device", "there can be no device " + device.name());
}

std::string internal::device_description(Device device) {
  return is_cpu(device) ? "CPU" : DeviceScope("describe", device).backend().description();
}

Device internal::default_device() { return device_in_use; }

void*& internal::stream_of(std::string_view op, Device device) {
  check_device(op, device);
  if (device.kind != Device::Kind::Cuda)
    fail(op, "device", "must be a CUDA device, not " + device.name());
  return cuda_streams.at(device.index);
}

Device Device::parse(std::string_view text) {
  const size_t colon = std::min(text.find(':'), text.size());
  for (const Kind candidate : {Kind::Cpu, Kind::Cuda, Kind::OpenCl}) {
    if (text.substr(0, colon) != internal::kind_name(candidate)) continue;
    Device device{candidate};
    if (colon == text.size()) return device;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, device.index);
    if (error == std::errc() && stop == end && could_exist(device)) return device;
  }
  internal::fail("device", "'" + std::string(text) + "'",
                 "must be cpu, cuda or opencl, with an index below 64 if any, as in cuda:1");
}

std::string Device::name() const {
  const std::string start = internal::kind_name(kind);
  return *this == Device() ? start : start + ":" + std::to_string(index);
}

void synchronize(Device device) {
  internal::check_device("synchronize", device);
  if (!internal::is_cpu(device)) internal::DeviceScope("synchronize", device).synchronize();
}

UseDevice::UseDevice(Device device) : before_(device_in_use) {
  internal::check_device("UseDevice", device);
  device_in_use = device;
}

UseDevice::~UseDevice() { device_in_use = before_; }

UseStream::UseStream(Device device, void* stream)
    : device_(device), before_(std::exchange(internal::stream_of("UseStream", device), stream)) {}

UseStream::~UseStream() { cuda_streams[device_.index] = before_; }

}  // namespace halograd
