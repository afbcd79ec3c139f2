// Where tensors lie and ops run.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "halograd/error.h"

namespace halograd {

struct HG_API Device {
  enum class Kind : uint8_t { Cpu, Cuda, OpenCl };

  /// From "cpu", "cuda", "opencl", or one of the last two with an index, as in "cuda:1".
  static Device parse(std::string_view text);
  /// As parse() takes it.
  [[nodiscard]] std::string name() const;
  bool operator==(const Device&) const = default;

  Kind kind = Kind::Cpu;
  int index = 0;
};

/// Waits for all work on the device, and throws for the first bad index that it has met.
HG_API void synchronize(Device device);

/// While it lives, this thread's ops that get no tensor, such as arange, run on the device.
class HG_API UseDevice {
 public:
  explicit UseDevice(Device device);
  UseDevice(const UseDevice&) = delete;
  UseDevice& operator=(const UseDevice&) = delete;
  ~UseDevice();

 private:
  Device before_;
};

/// While it lives, this thread's work on a CUDA device goes to `stream`, a CUstream or a
/// cudaStream_t. Null is the default stream.
class HG_API UseStream {
 public:
  UseStream(Device device, void* stream);
  UseStream(const UseStream&) = delete;
  UseStream& operator=(const UseStream&) = delete;
  ~UseStream();

 private:
  Device device_;
  void* before_;
};

}  // namespace halograd
