// The largest and smallest values. Ties share the gradient.
#include "reductions.h"

using namespace halograd::dsl;

namespace {

void define_along_dims(Op& op, bool largest) {
  op.takes(Also::IntegersAndBool);
  const Reduction in(op);
  const Integers dims = op.integers("dim", {});
  const Axis reduced = in.all.pick(dims);
  op.require(reduced.size() > 0 || dims.length() > 0, "self", "is empty, so it has no extreme");
  op.require_in_range(reduced.size() > 0, "dim", "names an empty dimension, which has no extreme");
  op.output("out", in.result(), largest ? max(in.x, {reduced}) : min(in.x, {reduced}));
}

/// Unlike amax and amin, these share the gradient among NaNs too.
void define_overall(Op& op, bool largest) {
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  op.require(s.size() > 0, "self", "is empty, so it has no extreme");
  const Tensor y = largest ? max(x, {s}) : min(x, {s});
  const Tensor wins = x == y || is_nan(x);
  op.output("out", with_tangent(y, sum(select(wins, d(x), 0), {s}) / sum(to_real(wins), {s})));
}

}  // namespace

HG_OP(amax) { define_along_dims(op, true); }

HG_OP(amin) { define_along_dims(op, false); }

HG_OP(max) { define_overall(op, true); }

HG_OP(min) { define_overall(op, false); }

HG_OP(aminmax) {
  op.takes(Also::IntegersAndBool);
  const Reduction in(op);
  const Integers dim = op.integers("dim", {}).examples({{}, {0}, {-1}});
  const Axis reduced = in.all.pick(dim);
  op.require(dim.length() <= 1, "dim", "must be one dimension, not {}", {dim.length()});
  op.require(reduced.size() > 0 || dim.length() > 0, "self", "is empty, so it has no extreme");
  op.require_in_range(reduced.size() > 0, "dim", "names an empty dimension, which has no extreme");
  const Shape result = in.result();
  op.output("min", result, min(in.x, {reduced}));
  op.output("max", result, max(in.x, {reduced}));
}
