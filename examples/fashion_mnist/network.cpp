#include "network.h"

#include <cmath>

#include "halograd/autograd.h"
#include "halograd/ops.h"

namespace demo {
namespace {

namespace hg = halograd;

/// PyTorch's default for convolutions and linear layers.
Tensor uniform(std::mt19937& random, const hg::Sizes& shape, int64_t fan_in) {
  const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
  std::uniform_real_distribution<float> draw(-bound, bound);
  Tensor values = Tensor::empty(shape);
  std::generate_n(values.data<float>(), values.numel(), [&] { return draw(random); });
  return values;
}

}  // namespace

Network::Network(std::mt19937& random, hg::Device device)
    : device_(device),
      first_(block(random, 1, 32)),
      second_(block(random, 32, 64)),
      hidden_(linear(random, 3136, 128)),
      classifier_(linear(random, 128, 10)) {}

Tensor Network::parameter(const Tensor& values) {
  const Tensor initial = values.to(device_);
  for (Tensors* moments : {&exp_avgs_, &exp_avg_sqs_}) {
    moments->push_back(initial.clone());  // For its layout.
    moments->back().copy_from(Tensor::zeros({}));
  }
  return parameters_.emplace_back(initial.with_grad());
}

Network::Block Network::block(std::mt19937& random, int64_t in, int64_t out) {
  return {parameter(uniform(random, {out, 3, 3, in}, 9 * in).permute({0, 3, 1, 2})),
          parameter(uniform(random, {out}, 9 * in)),
          parameter(Tensor::full({out}, 1)),
          parameter(Tensor::zeros({out})),
          Tensor::zeros({out}).to(device_),
          Tensor::full({out}, 1).to(device_)};
}

Network::Linear Network::linear(std::mt19937& random, int64_t in, int64_t out) {
  return {parameter(uniform(random, {out, in}, in)), parameter(uniform(random, {out}, in))};
}

Tensor Network::forward(const Tensor& images, bool training) const {
  Tensor x = images.to(device_);
  for (const Block& block : {first_, second_}) {
    x = hg::convolution(x, block.weight, block.bias, /*stride=*/{1}, /*padding=*/{1});
    x = hg::batch_norm_relu(x, block.scale, block.shift, block.running_mean, block.running_var,
                            training)
            .out;
    x = hg::max_pool2d_with_indices(x, /*kernel_size=*/{2}).out;
  }
  x = x.permute({0, 2, 3, 1}).reshape({x.size(0), -1});  // A view, as channels lie innermost.
  x = hg::relu(hg::addmm(hidden_.bias, x, hidden_.weight.t()));
  return hg::_log_softmax(hg::addmm(classifier_.bias, x, classifier_.weight.t()), /*dim=*/1);
}

double Network::train(const Tensor& images, const Tensor& labels) {
  const Tensor targets = labels.to(device_);  // Before the kernels, since a copy waits for them.
  const Tensor loss = hg::nll_loss_forward(forward(images, true), targets).output;
  const Tensors gradients = hg::grad({loss}, parameters_);
  const Tensors steps(parameters_.size(), Tensor::full({}, ++steps_));
  hg::_fused_adamw_(parameters_, gradients, exp_avgs_, exp_avg_sqs_, {}, steps, /*lr=*/1e-3);
  return loss.item();
}

}  // namespace demo
