// Losses that compare each element with its target.
#include "activations.h"

using namespace halograd::dsl;

namespace {

constexpr int kNone = 0, kMean = 1;  // ATen's reductions; the third is the sum.

int reduction(Op& op) { return op.choice("reduction", 3, kMean); }

Output output_reduced(Op& op, const Tensor& each, const Axis& s) {
  const int how = reduction(op);
  if (how == kNone) return op.output("out", each);
  return op.output("out", how == kMean ? mean(each, {s}) : sum(each, {s}));
}

Tensor squared_error(const Tensor& x, const Tensor& target) {
  const Tensor error = x - target;
  return with_tangent(error * error, 2 * error * d(error));
}

}  // namespace

HG_OP(mse_loss) {
  op.aten_strides(Strides::Elementwise);
  op.promotes();
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s}).broadcasts();
  output_reduced(op, squared_error(x, op.input("target", {s}).broadcasts()), s);
}

HG_OP(mse_loss_backward) {
  op.aten_strides(Strides::RowMajor);
  const Axis s = op.axes("S");
  auto [g, x] = gradient_and(op, "self", s);
  const Tensor each = squared_error(x, op.input("target", {s}).broadcasts());
  const Scalar share = reduction(op) == kMean ? 1 / to_real(s.size()) : 1.0;
  op.output("grad_input", pullback(share * each, g, x)).layout_like(x);
}

HG_OP(binary_cross_entropy_with_logits) {
  op.aten_strides(Strides::LikeSecond);
  op.promotes();
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  const Input target = op.input("target", {s}).domain(0, 1);
  const auto factor = [&](const std::string& name) -> Tensor {
    return op.input(name, {s}).broadcasts().or_else(1).converts().constant();
  };
  const Tensor weight = factor("weight"), positive_weight = factor("pos_weight");
  const Tensor each = (1 - target) * softplus(x) + positive_weight * target * softplus(-x);
  output_reduced(op, weight * each, s).dtype_like(target);
}
