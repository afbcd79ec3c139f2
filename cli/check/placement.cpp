#include "cli/check/placement.h"

#include "runtime/tensor/strided.h"

namespace halograd::check {

const internal::LoadedOp& checked_twin(const internal::LoadedOp& op) {
  return checks_a_device() ? internal::twin_of(op, checked_device().kind) : op;
}

Tensor downloaded(const Tensor& tensor) {
  if (tensor.device() == Device()) return tensor;
  const internal::TensorLayout& layout = internal::layout_of(tensor);
  const auto size = static_cast<int64_t>(element_size(layout.dtype));
  const Sizes span{(layout.high - layout.low) / size};
  const Tensor memory = internal::view_of(tensor, span, {1}, layout.low / size).to(Device());
  return internal::view_of(memory, layout.shape, layout.strides, -layout.low / size);
}

void discard_report() {
  try {
    synchronize(checked_device());
  } catch (const Error&) {
    return;  // A device that has failed for good fails the next call too.
  }
}

}  // namespace halograd::check
