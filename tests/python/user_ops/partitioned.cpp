// Ops whose steps the partitioner must choose. bench/user has more.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(low_rank) {
  const Axis n = op.axis("N"), i = op.axis("I"), r = op.axis("R"), o = op.axis("O");
  const Tensor x = op.input("x", {n, i}), a = op.input("a", {r, i}), b = op.input("b", {o, r});
  const Tensor scale = op.input("scale", {r}).domain(1, 2);
  op.output("out", {n, o}, sum(x * a * b / scale, {i, r}));
}

HG_OP(strided_conv_gelu) {
  const Axis n = op.axis("N"), ci = op.axis("Ci"), co = op.axis("Co");
  const Axis y = op.axis("Y"), x = op.axis("X"), ky = op.axis("KY"), kx = op.axis("KX");
  const Tensor image = op.input("image", {n, ci, y, x});
  const Tensor weight = op.input("weight", {co, ci, ky, kx});
  const Axis oy = op.axis("OY", (y.size() + 1) / 2), ox = op.axis("OX", (x.size() + 1) / 2);
  const Tensor patches = image.at(
      {{y, window(oy, ky, 2, ky.size() / 2, 1)}, {x, window(ox, kx, 2, kx.size() / 2, 1)}}, 0);
  op.output("out", {n, co, oy, ox}, gelu(sum(patches * weight, {ci, ky, kx})));
}

// A query sees its own block of keys, and the first few.
HG_OP(blocks_and_prefix) {
  const Axis i = op.axis("L"), j = op.axis("S"), f = op.axis("D");
  const Tensor q = op.input("q", {i, f}), k = op.input("k", {j, f}), v = op.input("v", {j});
  const Scalar block = op.integer("block", 100), prefix = op.integer("prefix", 0);
  const Tensor sees = i.index() / block == j.index() / block || j.index() < prefix;
  op.output("out", {i}, sum(select(sees, tanh(sum(q * k, {f})) * v, 0), {j}));
}

HG_OP(segment_max) {
  const Axis e = op.axis("E"), h = op.axis("H"), v = op.axis("V");
  const Tensor x = op.input("x", {e, h});
  const Tensor index = op.indices("index", {e}).indexes(v.size());
  v.set_size(op.integer("segments").examples({1, 5}));
  op.output("out", {v, h}, scatter_max(x * x, {{v, index}}, {e}));
}

HG_OP(saves_on_request) {
  const Tensor slope = exp(sin(op.input("x", {op.axis("N")})));
  op.save(slope);
  op.output("out", slope + 1);
}

HG_OP(recomputes_on_request) {
  const Axis n = op.axis("N"), i = op.axis("I"), o = op.axis("O");
  const Tensor x = op.input("x", {n, i}), w = op.input("w", {o, i});
  const Tensor y = sum(x * w, {i});
  op.recompute(y);
  op.output("out", {n, o}, sin(y));
}

// Each point takes the value of its nearest neighbour.
HG_OP(nearest_value) {
  const Axis n = op.axis("N"), m = op.axis("M"), f = op.axis("D");
  const Tensor x = op.input("x", {n, f}).constant(), y = op.input("y", {m, f}).constant();
  const Tensor scores = sum(x * y, {f});
  op.output("out", {n}, sum(select(max(scores, {m}) - scores <= 0, op.input("v", {m}), 0), {m}));
}
