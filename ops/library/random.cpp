// Random numbers and masks. An element's number depends only on the seed and on its row-major
// position.
#include <numbers>

#include "pointwise.h"
#include "sized_run.h"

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

/// Two independent numbers for each point of `axis`.
std::pair<Tensor, Tensor> draw_two(Op& op, const Axis& axis, const std::string& sized_by) {
  op.supports(axis.size() <= 0x1p30, sized_by, "may give 2^30 elements at most");
  const Scalar seed = op.seed("seed");
  return {uniform(seed, 2 * axis.index()), uniform(seed, 2 * axis.index() + 1)};
}

}  // namespace

HG_OP(_uniform) {
  const Axis s = op.axes("S");
  const Tensor seed = op.indices("seed", {s}).broadcasts();
  op.output("out", uniform(seed, op.indices("position", {s}).broadcasts()));
}

HG_OP(rand) {
  const Axis s = sized_run(op, "size");
  const Tensor u = draw(op, s);
  op.dtype("dtype");
  // Rounding to 16 bits could give 1.
  op.output("out", {s}, select(op.is_16_bit_float(), floor(u * 256) / 256, u));
}

HG_OP(randn) {
  const Axis s = sized_run(op, "size");
  const auto [radial, angular] = draw_two(op, s, "size");
  op.dtype("dtype");
  op.output("out", {s}, sqrt(-2 * log1p(-radial)) * cos(2 * std::numbers::pi * angular));
}

HG_OP(randperm) {
  const Scalar count = op.integer("n").examples({0, 1, 5, 70});
  op.require(count >= 0, "n", "must not be negative, as {} is", {count});
  const Axis n = op.axis("N", count), ranks = op.resized(n, count),
             final_ranks = op.resized(n, count);
  // A stable sort by each number makes ties, which keep their order, as rare as for 48 bits.
  const auto [minor, major] = draw_two(op, n, "n");
  const Tensor order = sorted_positions(minor, n, ranks, false);
  const Tensor reorder =
      sorted_positions(major.at({{n, ranks.index()}}), ranks, final_ranks, false);
  op.output("out", {final_ranks}, order.at({{ranks, reorder}}, 0));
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
