// Activations that are built on exp, with ATen's backward ops.
#include "activations.h"

using namespace halograd::dsl;

namespace {

/// The backward op of a function whose slope follows from its result.
void backward_from_output(Op& op, Tensor (*function)(const Tensor&)) {
  const Axis s = op.axes("S");
  const auto [g, y] = gradient_and(op, "output", s);
  const Tensor x = op.unknown({s});
  op.known(function(x), y);
  op.output("grad_input", pullback(function(x), g, x));
}

Tensor log_sigmoid(const Tensor& x) {
  return with_tangent(minimum(x, 0) - log1p(exp(-abs(x))), d(x) * sigmoid(-x));
}

Tensor softplus(Op& op, const Tensor& x) {
  const Scalar beta = op.real("beta", 1);
  const Tensor is_linear = beta * x > op.real("threshold", 20).examples({20, 1});
  return with_tangent(select(is_linear, x, softplus(beta * x) / beta),
                      d(x) * select(is_linear, 1, sigmoid(beta * x)));
}

struct Elu {
  explicit Elu(Op& op)
      : alpha(op.real("alpha", 1)),
        scale(op.real("scale", 1)),
        input_scale(op.real("input_scale", 1)) {}

  Tensor operator()(const Tensor& x) const {
    // An overflow on the side that is not taken would make higher derivatives NaN.
    const Tensor exponent = select(x <= 0, x, 0) * input_scale;
    return with_tangent(select(x <= 0, alpha * scale * expm1(x * input_scale), scale * x),
                        d(x) * select(x <= 0, alpha * scale * input_scale * exp(exponent), scale));
  }

  Scalar alpha, scale, input_scale;
};

}  // namespace

HG_OP(sigmoid) { op.output("out", sigmoid(real_argument(op))); }

HG_OP(sigmoid_backward) { backward_from_output(op, sigmoid); }

HG_OP(tanh) { op.output("out", tanh(real_argument(op))); }

HG_OP(tanh_backward) { backward_from_output(op, tanh); }

HG_OP(silu) { op.output("out", silu(single(op))); }

HG_OP(silu_backward) {
  const auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(silu(x), g, x));
}

HG_OP(gelu) { op.output("out", gelu(op, single(op))); }

HG_OP(gelu_backward) {
  const auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(gelu(op, x), g, x));
}

HG_OP(log_sigmoid_forward) {
  op.aten_strides(Strides::RowMajor);
  const Tensor x = single(op);
  op.output("output", log_sigmoid(x));
  op.output("buffer", exp(-abs(x))).constant();
}

HG_OP(log_sigmoid_backward) {
  const Axis s = op.axes("S");
  const auto [g, x] = gradient_and(op, "self", s);
  op.input("buffer", {s}).broadcasts().constant();  // Computing it again is more accurate.
  op.output("grad_input", pullback(log_sigmoid(x), g, x));
}

HG_OP(softplus) { op.output("out", softplus(op, single(op))); }

HG_OP(softplus_backward) {
  const auto [g, x] = gradient_and_self(op);
  op.output("grad_input", pullback(softplus(op, x), g, x));
}

HG_OP(elu) {
  const Tensor x = single(op);
  op.output("out", Elu(op)(x));
}

HG_OP(elu_backward) {
  op.promotes();
  op.composite_derivatives();
  const Axis s = op.axes("S");
  const Tensor g = op.input("grad_output", {s}).broadcasts();
  const Elu elu(op);
  const bool is_result = op.variant("is_result");
  const Tensor x = op.input("self_or_result", {s}).broadcasts();
  if (is_result) {
    op.require(elu.alpha >= 0, "alpha", "must not be negative after elu_, which loses the sign");
  }
  op.output("grad_input",
            is_result ? g * select(x <= 0, elu.input_scale * (x + elu.alpha * elu.scale), elu.scale)
                      : pullback(elu(x), g, x));
}
