// Activations that are made of lines and parabolas, with ATen's backward ops.
#include "activations.h"

using namespace halograd::dsl;

namespace {

/// NaN passes through, and so does its gradient.
Tensor threshold(const Tensor& x, const Scalar& limit, const Scalar& value) {
  return select(x <= limit, value, x);
}

Tensor leaky_relu(const Tensor& x, const Scalar& slope) { return x * select(x > 0, 1, slope); }

Tensor hardtanh(Op& op, const Tensor& x) {
  const Scalar low = op.real("min_val", -1).truncates().examples({-1, 0});
  const Scalar high = op.real("max_val", 1).truncates().examples({1, 6});
  for (const auto& [bound, name] : {std::pair(low, "min_val"), {high, "max_val"}})
    op.aten_requires(!op.dtype().is_unsigned() || bound > -1, name,
                     "must not be negative for an unsigned dtype");
  return clamp(x, low, high);
}

Tensor hardsigmoid(const Tensor& x) {
  constexpr double kSlope = 1.0 / 6;
  return with_tangent(minimum(6, maximum(0, x + 3)) * kSlope,
                      select(x > -3 && x < 3, d(x) * kSlope, 0));
}

Tensor hardswish(const Tensor& x) {
  const Tensor slope = select(x <= -3 || x >= 3, 1, x * (1.0 / 3) + 0.5);
  return with_tangent(x * hardsigmoid(x), select(x <= -3, 0, d(x) * slope));
}

}  // namespace

HG_OP(relu) { op.output("out", relu(single(op, Also::Integers))); }

HG_OP(threshold) {
  const Tensor x = single(op, Also::Integers);
  const Scalar limit = op.real("threshold").truncates().examples({0, 1});
  op.output("out", threshold(x, limit, op.real("value").truncates()));
}

HG_OP(threshold_backward) {
  op.aten_strides(Strides::ElementwiseReversed);
  op.takes(Also::Integers);
  const auto [g, x] = gradient_and_self(op);
  op.output("grad_input",
            pullback(threshold(x, op.real("threshold").truncates().examples({0, 1}), 0), g, x));
}

HG_OP(leaky_relu) {
  const Tensor x = single(op);
  op.output("out", leaky_relu(x, op.real("negative_slope", 0.01)));
}

HG_OP(leaky_relu_backward) {
  op.aten_strides(Strides::ElementwiseReversed);
  const auto [g, x] = gradient_and_self(op);
  const Scalar slope = op.real("negative_slope");
  op.require(!op.flag("self_is_result") || slope >= 0, "negative_slope",
             "must not be negative after leaky_relu_, which loses the sign");
  op.output("grad_input", pullback(leaky_relu(x, slope), g, x));
}

HG_OP(hardtanh) {
  op.aten_strides(Strides::LikeFirst);
  op.output("out", hardtanh(op, single(op, Also::Integers)));
}

HG_OP(hardtanh_backward) {
  const auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(hardtanh(op, x), g, x));
}

HG_OP(hardsigmoid) { op.output("out", hardsigmoid(single(op).domain(-4, 4))); }

HG_OP(hardsigmoid_backward) {
  auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(hardsigmoid(x.domain(-4, 4)), g, x));
}

HG_OP(hardswish) { op.output("out", hardswish(single(op).domain(-4, 4))); }

HG_OP(hardswish_backward) {
  auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(hardswish(x.domain(-4, 4)), g, x));
}
