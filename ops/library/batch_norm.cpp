#include "batch_norm.h"

using namespace halograd::dsl;

namespace {

Tensor unchanged(const Tensor& y) { return y; }

void define(Op& op, Tensor (*activation)(const Tensor&), bool may_train = true) {
  op.aten_strides(Strides::Image);
  const BatchNorm norm(op);
  const Tensor x = op.input("input", norm.image());
  const Input weight = norm.per_channel(op, "weight", 1);
  const Tensor bias = norm.per_channel(op, "bias", 0);
  const auto running = [&](const std::string& name, double absent) {
    if (!may_train) return State(op.input(name, {norm.c}).constant().may_be_wider());
    return op.state(name, {norm.c}).or_else(absent).may_be_wider();
  };
  const State running_mean = running("running_mean", 0);
  const State running_var = running("running_var", 1).domain(0.5, 2);
  const bool training = may_train && op.variant("training");
  const Scalar momentum = op.real("momentum", 0.1),
               eps = op.real("eps", 1e-5).examples({1e-5, 0.25});

  const auto [mean, variance] = training ? norm.statistics(x) : Moments{running_mean, running_var};
  const Tensor rstd = rsqrt(variance + eps);
  op.output("out", activation(BatchNorm::normalize(x, mean, rstd, weight, bias)));
  if (!training) {
    op.require(running_mean.given(), "running_mean", "is needed unless training");
    op.require(running_var.given(), "running_var", "is needed unless training");
    const Axis none = op.axis("none", 0);
    op.output("save_mean", {none}, 0.0).dtype_like(weight).constant();
    op.output("save_invstd", {none}, 0.0).dtype_like(weight).constant();
    return;
  }
  op.output("save_mean", mean).dtype_like(weight);
  op.output("save_invstd", rstd).dtype_like(weight);

  const Scalar count = size({norm.n, norm.s});
  op.require(count != 1 || !running_var.given(), "input",
             "has one value for each channel, too few for a running variance");
  op.aten_requires(count > 0 && norm.c.size() > 0, "input", "must have an element in training");
  const Tensor unbiased = variance * (to_real(count) / (count - 1));
  running_mean.update(select(count > 0, lerp(running_mean, mean, momentum), running_mean));
  running_var.update(select(count > 0, lerp(running_var, unbiased, momentum), running_var));
}

}  // namespace

HG_OP(native_batch_norm) { define(op, unchanged); }
HG_OP(_native_batch_norm_legit) { define(op, unchanged); }
HG_OP(_native_batch_norm_legit_no_training) { define(op, unchanged, false); }

// Not an ATen op. It spares relu's pass over memory, forward and backward.
HG_OP(batch_norm_relu) {
  define(op, [](const Tensor& y) { return select(y <= 0, 0, y); });
}
