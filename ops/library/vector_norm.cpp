#include "reductions.h"

using namespace halograd::dsl;

HG_OP(linalg_vector_norm) {
  const Reduction in(op);
  const Tensor x = in.x;
  const Scalar ord = op.real("ord", 2).examples({2, 2, 1, 0, 3, 0.5, -1, kInfinity, -kInfinity});
  const Axis reduced = in.dims();
  const Scalar is_extreme = abs(ord) == kInfinity;
  op.require(reduced.size() > 0 || (ord >= 0 && !is_extreme), "dim",
             "names an empty dimension, which has no norm of order {}", {ord});

  // One pass serves all orders, and only the unusual ones pay for a power.
  const Scalar power = select(is_extreme || ord == 0, 1, ord);
  const Scalar side = select(ord < 0, -1.0, 1.0);
  const Tensor unusual = select(ord == 0, to_real(x != 0), pow(abs(x), power));
  const Tensor total = sum(select(ord == 2, x * x, unusual), {reduced});
  const Tensor y = select(is_extreme, side * max(side * abs(x), {reduced}), pow(total, 1 / power));

  // The slope is 0 at a norm of 0. No branch may divide by it, for the sake of higher orders.
  const Tensor flat = y == 0 || (x == 0 && ord != 2);
  const Tensor ratio = select(flat, 1, x) / select(y == 0, 1, y);
  const Tensor smooth = select(ord == 2, ratio, sign(x) * pow(abs(ratio), power - 1));
  const Tensor wins = to_real(abs(x) == y || is_nan(x));
  const Tensor slope = select(is_extreme, sign(x) * wins / sum(wins, {reduced}), smooth);
  const Tensor tangent = sum(select(flat || ord == 0, 0, slope) * d(x), {reduced});
  op.output("out", in.result(), with_tangent(y, tangent));
  const Scalar converts = op.dtype("dtype");
  const DTypeOf own = in.x.dtype();
  op.aten_requires(own.is_floating(), "self", "must be floating");
  op.aten_requires(!converts || own.is(op.dtype()) || own.bits() < op.dtype().bits(), "dtype",
                   "cannot hold that of self");
}
