// Between them, their kernels have every pattern that reads a device's knob.
#include <halograd/dsl.h>

using namespace halograd::dsl;

// Fused rows, and column sums for the weight's gradient.
HG_OP(scaled_rows) {
  const Axis n = op.axis("N"), d = op.axis("D");
  const Tensor x = op.input("input", {n, d});
  op.output("out", x * rsqrt(mean(x * x, {d}) + 1) * op.input("weight", {d}));
}

// Its gradient is elementwise.
HG_OP(energy) {
  const Axis n = op.axis("N"), d = op.axis("D");
  const Tensor x = op.input("input", {n, d});
  op.output("out", {n}, sum(x * x * x, {d}));
}

HG_OP(product) {
  const Axis m = op.axis("M"), k = op.axis("K"), n = op.axis("N");
  const Tensor a = op.input("left", {m, k}).constant();
  const Tensor b = op.input("right", {k, n}).constant();
  op.output("out", {m, n}, sum(a * b, {k}));
}

HG_OP(running_total) {
  const Axis n = op.axis("N"), d = op.axis("D");
  op.output("out", cumulative_sum(op.input("input", {n, d}).constant(), d));
}

// Its gradient is a scatter.
HG_OP(rows_at) {
  const Axis r = op.axis("R"), d = op.axis("D"), i = op.axis("I");
  const Tensor table = op.input("table", {r, d});
  const Tensor rows = op.indices("rows", {i}).indexes(r.size());
  op.output("out", {i, d}, table.at({{r, rows}}));
}

HG_OP(blur) {
  const Axis n = op.axis("N"), w = op.axis("W"), k = op.axis("K", 3);
  const Axis x = op.resized(w, w.size());
  const Tensor input = op.input("input", {n, w}).constant();
  op.output("out", {n, x}, sum(input.at({{w, window(x, k, 1, 1, 1)}}, 0), {k}));
}
