// Random tensors, the same in every run of a case.
#pragma once

#include <random>

#include "halograd/tensor.h"

namespace bench {

using halograd::Sizes;
using halograd::Tensor;
using halograd::Tensors;

enum class Layout : uint8_t { RowMajor, ChannelsLast };

class RandomData {
 public:
  explicit RandomData(uint64_t seed = 1, halograd::Device device = {})
      : device_(device), engine_(seed) {}

  /// Uniform in [-1, 1), and differentiated with respect to.
  Tensor variable(const Sizes& shape, Layout layout = Layout::RowMajor);
  Tensor uniform(const Sizes& shape, float low, float high, Layout layout = Layout::RowMajor);
  /// Uniform in [-1, 1), and laid out as `model`.
  Tensor like(const Tensor& model);
  Tensor labels(int64_t count, uint64_t classes);
  [[nodiscard]] Tensor full(const Sizes& shape, double value) const;

 private:
  Tensor fill(const Tensor& dense, float low, float high);
  uint64_t next_24_bits() { return engine_() >> 40U; }

  halograd::Device device_;
  // Knuth's generator, because every round of a case makes up to 64 M values anew.
  std::linear_congruential_engine<uint64_t, 6364136223846793005U, 1442695040888963407U, 0> engine_;
};

}  // namespace bench
