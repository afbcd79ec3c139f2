// The parts of Tensor that run the copy kernels, but that the tape has no share in.
#include <cstring>

#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/transfer.h"

namespace halograd {

using internal::fail;

Tensor Tensor::full(const Sizes& shape, double value, DType dtype, Device device) {
  Tensor result = empty(shape, dtype, device);
  if (device == Device()) {
    internal::copy_tensor(result, borrow(&value, shape, Sizes(shape.size(), 0), DType::F64));
  } else {
    internal::fill_new_tensor(result, value);
  }
  return result;
}

double Tensor::item() const {
  if (numel() != 1) fail("item", "self", "has " + std::to_string(numel()) + " elements, not one");
  if (dtype() == DType::F32 && raw_data() != nullptr && device() == Device()) {
    float single = 0;
    std::memcpy(&single, raw_data(), sizeof single);
    return single;
  }
  double value = 0;
  internal::copy_tensor(borrow(&value, shape(), {}, DType::F64), *this);
  return value;
}

}  // namespace halograd
