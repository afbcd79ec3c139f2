#include "batch_norm.h"

using namespace halograd::dsl;

HG_OP(native_batch_norm_backward) {
  op.aten_strides(Strides::Image);
  const BatchNorm norm(op);
  const Tensor g = op.input("grad_out", norm.image());
  const Tensor x = op.input("input", norm.image());
  const Input weight = norm.per_channel(op, "weight", 1);
  const Input running_mean = norm.per_channel(op, "running_mean", 0).constant();
  const Input running_var = norm.per_channel(op, "running_var", 1).constant().domain(0.5, 2);
  Input save_mean = norm.per_channel(op, "save_mean", 0);
  Input save_invstd = norm.per_channel(op, "save_invstd", 1).domain(0.5, 2);
  const bool training = op.variant("train");
  const Scalar eps = op.real("eps", 1e-5).examples({1e-5, 0.25});
  const Integers mask = op.output_mask("output_mask", 3);

  const auto [mean, variance] = training ? norm.statistics(x) : Moments{running_mean, running_var};
  const Tensor rstd = rsqrt(variance + eps);
  if (training) {
    op.require(save_mean.given(), "save_mean", "is needed in training");
    op.require(save_invstd.given(), "save_invstd", "is needed in training");
    op.known(mean, save_mean);
    op.known(rstd, save_invstd);
  } else {
    // The forward op leaves these empty.
    save_mean.set_shape({op.axes("any")});
    save_invstd.set_shape({op.axes("any")});
    op.require(running_mean.given(), "running_mean", "is needed unless training");
    op.require(running_var.given(), "running_var", "is needed unless training");
  }
  const Tensor bias = op.unknown({norm.c});
  const Tensor y = BatchNorm::normalize(x, mean, rstd, weight, bias);
  op.output("grad_input", pullback(y, g, x)).only_if(mask[0]);
  op.output("grad_weight", pullback(y, g, weight)).dtype_like(weight).only_if(mask[1]);
  op.output("grad_bias", pullback(y, g, bias)).dtype_like(weight).only_if(mask[2]);
  op.composite_derivatives();
}
