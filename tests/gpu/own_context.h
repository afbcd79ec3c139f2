// What the tests of the runtime against the driver's double share.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>
#include <optional>

#include "halograd/autograd.h"
#include "halograd/ops.h"
#include "tests/gpu/driver_double/control.h"

namespace halograd::testing {

namespace cuda = internal::cuda;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using driver_double::Handle;
using driver_double::Recording;
using Floats = std::vector<float>;

constexpr Device kCuda{Device::Kind::Cuda, 0};
constexpr Device kSecondCuda{Device::Kind::Cuda, 1};

/// A caller's context, so that no test meets another's modules, cached memory or faults.
struct OwnContext {
  OwnContext() {
    REQUIRE(cuda::cuInit(0) == cuda::kSuccess);
    REQUIRE(cuda::cuCtxCreate_v2(&context, 0, 0) == cuda::kSuccess);
  }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() { cuda::cuCtxDestroy_v2(context); }

  Handle context = nullptr;
};

inline Handle new_stream() {
  Handle stream = nullptr;
  REQUIRE(cuda::cuStreamCreate(&stream, 1) == cuda::kSuccess);
  return stream;
}

template <class T = float>
Tensor on_device(const std::vector<T>& values, Device device = kCuda) {
  return Tensor::from(values, {-1}).to(device);
}

inline Tensor unwritten(const Sizes& shape, DType dtype = DType::F32) {
  return Tensor::empty(shape, dtype, kCuda);
}

inline Error error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  throw std::runtime_error("the call has not been refused");
}

}  // namespace halograd::testing
