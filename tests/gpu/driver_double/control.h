// What tests can do with the double of libcuda.so.1, beside calling it as a driver.
//
// The double has two devices, which are no GPUs: kernels run in the PTX interpreter. Work is queued
// and runs only once something waits for it, so a missing wait gives wrong values every time.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/device/cuda_driver.h"

namespace driver_double {

using halograd::internal::cuda::Address;
using halograd::internal::cuda::Handle;
using halograd::internal::cuda::Result;

constexpr Result kInvalidValue = 1;
constexpr Result kNotInitialized = 3;
constexpr Result kInvalidDevice = 101;
constexpr Result kInvalidContext = 201;
constexpr Result kInvalidPtx = 218;
constexpr Result kInvalidHandle = 400;
constexpr Result kIllegalState = 401;
constexpr Result kNotFound = 500;
constexpr Result kIllegalAddress = 700;
constexpr Result kLaunchOutOfResources = 701;
constexpr Result kCaptureUnsupported = 900;
constexpr Result kCaptureInvalidated = 901;
constexpr Result kCapturedEvent = 907;

constexpr int kGlobalCapture = 0;

struct Call {
  std::string function;
  Handle context = nullptr;  ///< The current one.
  Handle stream = nullptr;
  size_t bytes = 0;
  Handle kernel = nullptr;
  std::array<uint32_t, 3> blocks{};
  std::array<uint32_t, 3> threads{};
  Result result = 0;
};

/// While it lives, the double keeps the calls that it gets.
class Recording {
 public:
  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Those whose function's name starts with `prefix`.
  [[nodiscard]] std::vector<Call> calls(const std::string& prefix = "") const;
};

/// While it lives, launches are checked but never run, so huge tensors need no memory.
class NoExecution {
 public:
  NoExecution();
  NoExecution(const NoExecution&) = delete;
  NoExecution& operator=(const NoExecution&) = delete;
  ~NoExecution();
};

/// While it lives, `function` gives `error`, once it has been called `spared` times.
class Failure {
 public:
  Failure(const std::string& function, Result error, int spared = 0);
  Failure(const Failure&) = delete;
  Failure& operator=(const Failure&) = delete;
  ~Failure();
};

size_t allocated_bytes();

}  // namespace driver_double

// The driver's functions that only the runtime's callers use.
namespace halograd::internal::cuda {
extern "C" {
Result cuCtxCreate_v2(Handle* context, unsigned flags, int device);
Result cuCtxDestroy_v2(Handle context);
/// No stream of the double waits for the default stream, whatever the flags.
Result cuStreamCreate(Handle* stream, unsigned flags);
/// No other stream can join a capture. Loading a module spoils it, as with drivers before 12.3.
Result cuStreamBeginCapture_v2(Handle stream, int mode);
Result cuStreamEndCapture(Handle stream, Handle* graph);
Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags);
Result cuGraphLaunch(Handle executable, Handle stream);
}
}  // namespace halograd::internal::cuda
