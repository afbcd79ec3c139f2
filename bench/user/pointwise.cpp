// Pointwise work, small windows and lookups, as users write them: with no schedule and no
// derivative.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(focal) {
  const Axis s = op.axes("S");
  const Tensor x = op.input("logits", {s});
  const Tensor t = op.input("targets", {s}).domain(0, 1);
  const Scalar alpha = op.real("alpha", 0.25);
  const Scalar gamma = op.real("gamma", 2);
  const Tensor p = sigmoid(x);
  const Tensor ce = maximum(x, 0) - x * t + log1p(exp(-abs(x)));
  const Tensor pt = p * t + (1 - p) * (1 - t);
  op.output("loss", mean((alpha * t + (1 - alpha) * (1 - t)) * ce * pow(1 - pt, gamma), {s}));
}

HG_OP(snake) {
  const Axis n = op.axis("N"), c = op.axis("C"), t = op.axis("T");
  const Tensor x = op.input("x", {n, c, t});
  const Tensor alpha = op.input("alpha", {c}).domain(0.5, 2);
  const Tensor s = sin(alpha * x);
  op.output("out", x + s * s / (alpha + 1e-9));
}

HG_OP(lstm_cell) {
  const Axis n = op.axis("N"), h = op.axis("H"), g = op.axis("G", 4);
  const Tensor gates = op.input("gates", {n, g * h});
  const Tensor c = op.input("c", {n, h});
  const auto gate = [&](int i) { return gates.at({{g, i}}); };
  const Tensor next = sigmoid(gate(1)) * c + sigmoid(gate(0)) * tanh(gate(2));
  op.output("h_next", sigmoid(gate(3)) * tanh(next));
  op.output("c_next", next);
}

// LSQ: per-channel learned scale, and a straight-through round.
HG_OP(fake_quant) {
  const Axis o = op.axis("O"), i = op.axis("I");
  const Tensor w = op.input("w", {o, i});
  const Tensor scale = op.input("scale", {o}).domain(0.1, 1);
  const Scalar low = op.real("qmin", -8);
  const Scalar high = op.real("qmax", 7);
  const Tensor clamped = minimum(maximum(w / scale, low), high);
  op.output("out", with_tangent(round(clamped), d(clamped)) * scale);
}

// One explicit step of the heat equation, with zeros outside.
HG_OP(stencil7) {
  const Axis z = op.axis("Z"), y = op.axis("Y"), x = op.axis("X");
  const Tensor u = op.input("u", {z, y, x});
  const Scalar k = op.real("k", 0.1);
  const Axis oz = op.resized(z, z.size()), oy = op.resized(y, y.size()),
             ox = op.resized(x, x.size());
  const auto at = [&](int dz, int dy, int dx) {
    return u.at({{z, oz.index() + dz}, {y, oy.index() + dy}, {x, ox.index() + dx}}, 0);
  };
  op.output("out", {oz, oy, ox},
            at(0, 0, 0) + k * (at(-1, 0, 0) + at(1, 0, 0) + at(0, -1, 0) + at(0, 1, 0) +
                               at(0, 0, -1) + at(0, 0, 1) - 6 * at(0, 0, 0)));
}

HG_OP(causal_conv) {
  const Axis n = op.axis("N"), c = op.axis("C"), t = op.axis("T"), k = op.axis("K"),
             o = op.axis("O", t.size());
  const Tensor x = op.input("x", {n, c, t});
  const Tensor w = op.input("weight", {c, k});
  const Tensor bias = op.input("bias", {c});
  const Tensor y = sum(x.at({{t, window(o, k, 1, k.size() - 1, 1)}}, 0) * w, {k}) + bias;
  op.output("out", {n, c, o}, y * sigmoid(y));
}

// F.grid_sample(mode="bilinear", padding_mode="zeros", align_corners=False)
HG_OP(grid_bilinear) {
  const Axis n = op.axis("N"), c = op.axis("C"), h = op.axis("H"), w = op.axis("W");
  const Axis oh = op.axis("OH"), ow = op.axis("OW"), xy = op.axis("XY", 2);
  const Tensor image = op.input("image", {n, c, h, w});
  const Tensor grid = op.input("grid", {n, oh, ow, xy}).domain(-1.2, 1.2);
  const Tensor u = ((grid.at({{xy, 0}}) + 1) * w.size() - 1) / 2;
  const Tensor v = ((grid.at({{xy, 1}}) + 1) * h.size() - 1) / 2;
  const Tensor left = to_integer(floor(u)), top = to_integer(floor(v));
  const auto pixel = [&](int dy, int dx) { return image.at({{h, top + dy}, {w, left + dx}}, 0); };
  const Tensor a = u - floor(u), b = v - floor(v);
  op.output("out", {n, c, oh, ow},
            lerp(lerp(pixel(0, 0), pixel(0, 1), a), lerp(pixel(1, 0), pixel(1, 1), a), b));
}

// torch_geometric.utils.softmax.
HG_OP(segment_softmax) {
  const Axis e = op.axis("E"), h = op.axis("H"), v = op.axis("V");
  const Tensor x = op.input("x", {e, h});
  const Tensor index = op.indices("index", {e}).indexes(v.size());
  v.set_size(op.integer("num_nodes").examples({1, 5}));
  const Tensor top = scatter_max(x, {{v, index}}, {e});
  const Tensor p = exp(x - top.at({{v, index}}));
  op.output("out", p / scatter_sum(p, {{v, index}}, {e}).at({{v, index}}));
}
