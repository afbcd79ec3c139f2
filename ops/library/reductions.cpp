// Sums.
#include "reductions.h"

using namespace halograd::dsl;

HG_OP(sum) {
  op.takes(Also::IntegersAndBool, Gives::Int64);
  const Reduction in(op);
  const Axis reduced = in.dims();
  op.output("out", in.result(), sum(in.x, {reduced}));
  op.dtype("dtype");
}

HG_OP(mean) {
  const Reduction in(op);
  const Axis reduced = in.dims();
  const Output y = op.output("out", in.result(), mean(in.x, {reduced}));
  // A division by no elements would make the second derivative NaN.
  op.gradient(in.x, op.cotangent(y) / to_real(maximum(reduced.size(), 1)));
  op.dtype("dtype");
}

HG_OP(cumsum) {
  op.takes(Also::IntegersAndBool, Gives::Int64);
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  op.output("out", cumulative_sum(x, s.pick(op.integer("dim"))));
  op.dtype("dtype");
}
