// Ops around matrix products and convolutions, as users write them: with no schedule and no
// derivative.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(lora) {
  const Axis n = op.axes("N"), i = op.axis("I"), o = op.axis("O"), r = op.axis("R");
  const Tensor x = op.input("x", {n, i});
  const Tensor w = op.input("w", {o, i});
  const Tensor a = op.input("a", {r, i});
  const Tensor b = op.input("b", {o, r});
  const Scalar scale = op.real("scale", 2);
  op.output("out", {n, o}, sum(x * w, {i}) + scale * sum(sum(x * a, {i}) * b, {r}));
}

HG_OP(swiglu_mlp) {
  const Axis n = op.axes("N"), f = op.axis("D"), h = op.axis("H"), o = op.axis("O");
  const Tensor x = op.input("x", {n, f});
  const Tensor w_gate = op.input("w_gate", {h, f});
  const Tensor w_up = op.input("w_up", {h, f});
  const Tensor w_down = op.input("w_down", {o, h});
  const Tensor gate = sum(x * w_gate, {f});
  op.output("out", {n, o}, sum(gate * sigmoid(gate) * sum(x * w_up, {f}) * w_down, {h}));
}

HG_OP(linear_ce) {
  const Axis n = op.axis("N"), h = op.axis("H"), v = op.axis("V");
  const Tensor x = op.input("x", {n, h});
  const Tensor w = op.input("weight", {v, h});
  const Tensor target = op.indices("target", {n}).indexes(v.size());
  const Tensor logits = sum(x * w, {h});
  const Tensor top = max(logits, {v});
  const Tensor lse = top + log(sum(exp(logits - top), {v}));
  op.output("loss", {}, mean(lse - logits.at({{v, target}}), {n}));
}

HG_OP(int8_matmul) {
  const Axis n = op.axes("N"), i = op.axis("I"), o = op.axis("O");
  const Tensor x = op.input("x", {n, i});
  const Tensor w = op.input("w", {o, i}).converts().constant();
  const Tensor scale = op.input("scale", {o});
  op.output("out", {n, o}, sum(x * w, {i}) * scale);
}

// F.conv3d(x, w, padding=k // 2) for odd k.
HG_OP(conv3d_same) {
  const Axis n = op.axis("N"), ci = op.axis("Ci"), co = op.axis("Co");
  const Axis z = op.axis("Z"), y = op.axis("Y"), x = op.axis("X");
  const Axis kz = op.axis("KZ"), ky = op.axis("KY"), kx = op.axis("KX");
  const Tensor in = op.input("input", {n, ci, z, y, x});
  const Tensor w = op.input("weight", {co, ci, kz, ky, kx});
  const Axis oz = op.axis("OZ", z.size()), oy = op.axis("OY", y.size()),
             ox = op.axis("OX", x.size());
  const Tensor patches = in.at({{z, window(oz, kz, 1, kz.size() / 2, 1)},
                                {y, window(oy, ky, 1, ky.size() / 2, 1)},
                                {x, window(ox, kx, 1, kx.size() / 2, 1)}},
                               0);
  op.output("out", {n, co, oz, oy, ox}, sum(patches * w, {ci, kz, ky, kx}));
}
