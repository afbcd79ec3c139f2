// The parts of Tensor that need neither kernels nor the tape.
#include "halograd/tensor.h"

#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/tensor/strided.h"

namespace halograd {

using internal::fail;

Tensor Tensor::empty(const Sizes& shape, DType dtype, Device device) {
  return internal::new_tensor("empty", internal::checked_layout("empty", dtype, shape, {}), device);
}

Tensor Tensor::empty_strided(const Sizes& shape, const Sizes& strides, DType dtype, Device device) {
  if (strides.size() != shape.size()) fail("empty", "strides", "need one entry for each dimension");
  if (std::any_of(strides.begin(), strides.end(), [](int64_t stride) { return stride < 0; })) {
    fail("empty", "strides", "must not be negative");
  }
  return internal::new_tensor("empty", internal::checked_layout("empty", dtype, shape, strides),
                              device);
}

Tensor Tensor::borrow(void* data, const Sizes& shape, const Sizes& strides, DType dtype,
                      Device device) {
  return internal::checked_borrow(data, shape, strides, dtype, device);
}

void Tensor::refuse_undefined() {
  throw Error(ErrorKind::InvalidArgument, "the tensor is undefined");
}

DType Tensor::dtype() const { return body().layout->dtype; }
Device Tensor::device() const { return body().device; }
const Sizes& Tensor::shape() const { return body().layout->shape; }
const Sizes& Tensor::strides() const { return body().layout->strides; }
void* Tensor::raw_data() const { return body().data; }
bool Tensor::requires_grad() const { return defined() && body_->node != nullptr; }
int64_t Tensor::size(int64_t dim) const {
  return shape()[internal::checked_dim("size", dim, rank())];
}

int64_t Tensor::numel() const { return body().layout->numel; }

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int dim = rank() - 1; dim >= 0; --dim) {
    if (shape()[dim] != 1 && strides()[dim] != expected) return numel() == 0;
    expected *= shape()[dim];
  }
  return true;
}

Tensor Tensor::detach() const {
  return requires_grad() ? internal::view_of(*this, body_->layout) : *this;
}

void Tensor::expect_dtype(DType wanted) const {
  if (device() != Device()) fail("data", "self", "is on " + device().name() + ", not on the CPU");
  if (dtype() == wanted) return;
  fail("data", "self", std::string("is ") + dtype_name(dtype()) + ", not " + dtype_name(wanted));
}

}  // namespace halograd
