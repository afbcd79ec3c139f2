// sort is always stable, and topk always sorts.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

/// The outputs: the first `count` values along `along`, and their positions.
std::pair<Output, Output> leading(Op& op, const Tensor& x, const Axis& s, const Axis& along,
                                  const Scalar& count, const Scalar& descending) {
  const Axis ranks = op.resized(along, count);
  const Tensor positions = sorted_positions(x, along, ranks, descending);
  // The fill is never read, but spares the positions a check.
  const Output values = op.output("values", {s.with(ranks)}, x.at({{along, positions}}, 0));
  return {values, op.output("indices", {s.with(ranks)}, positions)};
}

}  // namespace

HG_OP(sort) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  const Input x = op.input("self", {s});
  const Axis along = s.pick(op.integer("dim", -1));
  auto [values, indices] = leading(op, x, s, along, along.size(), op.flag("descending", false));
  values.layout_like(x);
  indices.layout_like(x);
  op.flag("stable", false);
}

HG_OP(topk) {
  op.takes(Also::Integers);
  const Axis s = op.axes("S");
  const Input x = op.input("self", {s});
  const Scalar k = op.integer("k").examples({1, 2, 3, 0, 17});
  const Axis along = s.pick(op.integer("dim", -1));
  op.require(k >= 0 && k <= along.size(), "k", "must be from 0 to {}, not {}", {along.size(), k});
  leading(op, x, s, along, k, op.flag("largest", true));
  op.flag("sorted", true);
}
