// What the tests on a device share. HALOGRAD_TEST_DEVICE names it.
#pragma once

#include <cstdlib>

#include "tests/api/expect.h"

namespace halograd::testing {

inline Device test_device() {
  const char* name = std::getenv("HALOGRAD_TEST_DEVICE");
  return Device::parse(name == nullptr ? "opencl" : name);
}

inline Tensor there(const Tensor& tensor) { return tensor.to(test_device()); }

/// `compute` gets the inputs on the CPU, and then on the device, and must give the same there.
inline void check_as_on_cpu(const Tensors& inputs,
                            const std::function<Tensors(const Tensors&)>& compute,
                            double allowed = 0) {
  Tensors moved;
  for (const Tensor& input : inputs) moved.push_back(there(input));
  const Tensors wanted = compute(inputs);
  const Tensors found = compute(moved);
  for (size_t index = 0; index < wanted.size(); ++index) {
    CAPTURE(index);
    CHECK(found[index].device() == test_device());
    CHECK(found[index].dtype() == wanted[index].dtype());
    CHECK(difference(found[index].detach().to(Device()), wanted[index].detach(), allowed) == "");
  }
}

}  // namespace halograd::testing
