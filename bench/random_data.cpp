#include "random_data.h"

namespace bench {

Tensor RandomData::variable(const Sizes& shape, Layout layout) {
  return uniform(shape, -1, 1, layout).with_grad();
}

Tensor RandomData::uniform(const Sizes& shape, float low, float high, Layout layout) {
  if (layout == Layout::RowMajor) return fill(Tensor::empty(shape), low, high);
  const Tensor stored = Tensor::empty({shape.at(0), shape.at(2), shape.at(3), shape.at(1)});
  return fill(stored.permute({0, 3, 1, 2}), low, high);
}

Tensor RandomData::like(const Tensor& model) {
  return fill(model.detach().to(halograd::Device{}).clone(), -1, 1);
}

Tensor RandomData::labels(int64_t count, uint64_t classes) {
  Tensor result = Tensor::empty({count}, halograd::DType::I64);
  std::generate_n(result.data<int64_t>(), count,
                  [&] { return static_cast<int64_t>(next_24_bits() % classes); });
  return result.to(device_);
}

Tensor RandomData::full(const Sizes& shape, double value) const {
  return Tensor::full(shape, value, halograd::DType::F32, device_);
}

Tensor RandomData::fill(const Tensor& dense, float low, float high) {
  const float step = (high - low) * 0x1p-24F;
  std::generate_n(dense.data<float>(), dense.numel(),
                  [&] { return low + (step * static_cast<float>(next_24_bits())); });
  return dense.to(device_);
}

}  // namespace bench
