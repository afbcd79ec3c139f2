// A small convolutional network for 28 x 28 images, and its optimizer.
#pragma once

#include <random>

#include "halograd/tensor.h"

namespace demo {

using halograd::Tensor;
using halograd::Tensors;

class Network {
 public:
  explicit Network(std::mt19937& random, halograd::Device device = {});

  /// The log-probabilities of the ten classes. Images and labels may be on any device.
  [[nodiscard]] Tensor forward(const Tensor& images, bool training) const;
  /// One step of AdamW. Gives the loss before it.
  double train(const Tensor& images, const Tensor& labels);

 private:
  /// Convolution, batch norm, relu and max pooling.
  struct Block {
    Tensor weight, bias, scale, shift, running_mean, running_var;
  };
  struct Linear {
    Tensor weight, bias;
  };

  Tensor parameter(const Tensor& values);
  Block block(std::mt19937& random, int64_t in, int64_t out);
  Linear linear(std::mt19937& random, int64_t in, int64_t out);

  halograd::Device device_;
  Tensors parameters_, exp_avgs_, exp_avg_sqs_;
  int steps_ = 0;
  Block first_, second_;
  Linear hidden_, classifier_;
};

}  // namespace demo
