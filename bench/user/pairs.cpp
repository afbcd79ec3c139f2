// Ops over all pairs of two sets, as users write them: with no schedule and no derivative.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(flex_attn) {
  const Axis b = op.axis("B"), h = op.axis("H"), i = op.axis("L"), j = op.axis("S");
  const Axis f = op.axis("D"), e = op.axis("E");
  const Tensor q = op.input("q", {b, h, i, f});
  const Tensor k = op.input("k", {b, h, j, f});
  const Tensor v = op.input("v", {b, h, j, e});
  const Tensor slope = op.input("slopes", {h}).constant();
  const Scalar cap = op.real("cap", 30);
  const Scalar width = op.integer("window", 256);
  const Tensor raw = sum(q * k, {f}) * rsqrt(to_real(f.size()));
  const Tensor biased = cap * tanh(raw / cap) + slope * (j.index() - i.index());
  const Tensor s =
      select(j.index() > i.index() || i.index() - j.index() >= width, -kInfinity, biased);
  const Tensor p = exp(s - max(s, {j}));
  op.output("out", {b, h, i, e}, sum(p * v, {j}) / sum(p, {j}));
}

HG_OP(pair_dist) {
  const Axis n = op.axis("N"), m = op.axis("M"), f = op.axis("D");
  const Tensor x = op.input("x", {n, f});
  const Tensor y = op.input("y", {m, f});
  op.output("out", {n, m}, sqrt(sum((x - y) * (x - y), {f})));
}

HG_OP(gauss_sum) {
  const Axis n = op.axis("N"), m = op.axis("M"), f = op.axis("D");
  const Tensor x = op.input("x", {n, f});
  const Tensor y = op.input("y", {m, f});
  const Tensor b = op.input("b", {m});
  const Scalar sigma = op.real("sigma", 1);
  op.output("out", {n}, sum(exp(-sum((x - y) * (x - y), {f}) / (2 * sigma * sigma)) * b, {m}));
}

HG_OP(chamfer) {
  const Axis n = op.axis("N"), m = op.axis("M"), f = op.axis("D");
  const Tensor x = op.input("x", {n, f});
  const Tensor y = op.input("y", {m, f});
  const Tensor d2 = sum((x - y) * (x - y), {f});
  op.output("out", {}, mean(min(d2, {m}), {n}) + mean(min(d2, {n}), {m}));
}
