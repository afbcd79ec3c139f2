// Random masks. An element's number depends only on the seed and on its row-major position.
#include "pointwise.h"

using namespace halograd::dsl;

namespace {

Tensor draw(Op& op, const Axis& s) { return uniform(op.seed("seed"), s.index()); }

Scalar probability(Op& op, std::optional<double> fallback) {
  const Scalar p = op.real("p", fallback).examples({0, 0.25, 0.5, 1});
  op.require(p >= 0 && p <= 1, "p", "must be from 0 to 1, not {}", {p});
  return p;
}

Tensor probabilities(Op& op, Input p, const std::string& name) {
  op.require_all(p >= 0 && p <= 1, name, "holds a probability outside 0 to 1");
  return p.domain(0.125, 0.875);
}

/// `self` gives the result its shape and dtype, while the draw is always made in floating point.
Input model(Op& op, const Axis& s) {
  op.takes(Also::IntegersAndBool, Gives::Float32);
  return op.input("self", {s});
}

}  // namespace

HG_OP(_uniform) {
  const Axis s = op.axes("S");
  const Tensor seed = op.indices("seed", {s}).broadcasts();
  op.output("out", uniform(seed, op.indices("position", {s}).broadcasts()));
}

HG_OP(bernoulli) {
  const Axis s = op.axes("S");
  const Tensor p = probabilities(op, op.input("self", {s}), "self");
  op.output("out", to_real(draw(op, s) < p));
}

HG_OP(bernoulli_p) {
  op.serves("bernoulli.p");
  op.serves("bernoulli_.float");
  const Axis s = op.axes("S");
  const Input self = model(op, s);
  const Scalar p = probability(op, 0.5);
  op.output("out", to_real(draw(op, s) < p)).dtype_like(self);
}

HG_OP(bernoulli_tensor) {
  op.serves("bernoulli.Tensor");
  const Axis s = op.axes("S");
  const Input self = model(op, s);
  const Tensor p =
      probabilities(op, op.input("p", {s}).broadcasts().converts().may_be_wider(), "p");
  op.output("out", to_real(draw(op, s) < p)).dtype_like(self);
}

HG_OP(native_dropout) {
  op.aten_strides(Strides::Elementwise);
  const Axis s = op.axes("S");
  const Tensor x = op.input("input", {s});
  const Scalar asked = probability(op, {});
  const Scalar p = select(op.flag("train", true), asked, 0);
  const Tensor kept = draw(op, s) >= p;
  op.output("out", x * select(kept, select(p == 1, 0, 1 / (1 - p)), 0));
  op.output("mask", kept);
}

HG_OP(native_dropout_backward) {
  op.aten_strides(Strides::Elementwise);
  op.takes(Also::IntegersAndBool, Gives::Float32);
  op.composite_derivatives();
  const Axis s = op.axes("S");
  const Tensor g = op.input("grad_output", {s}).broadcasts();
  const Tensor kept = op.mask("mask", {s}).broadcasts();
  op.output("grad_input", g * select(kept, op.real("scale"), 0));
}
