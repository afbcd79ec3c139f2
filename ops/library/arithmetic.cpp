// Sums and products, with broadcasting and type promotion.
#include "pointwise.h"

using namespace halograd::dsl;

namespace {

struct ScaledTerm {
  Input self, first, second;
  Scalar value;
};

/// The arguments of addcmul and addcdiv.
ScaledTerm scaled_term(Op& op) {
  op.promotes();
  const Axis s = op.axes("S");
  return {op.input("self", {s}).broadcasts(), op.input("tensor1", {s}).broadcasts(),
          op.input("tensor2", {s}).broadcasts(), op.real("value", 1).truncates()};
}

}  // namespace

HG_OP(add) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a + op.real("alpha", 1) * b);
}

HG_OP(sub) {
  const auto [a, b] = broadcast_pair(op, Also::Integers);
  op.output("out", a + -op.real("alpha", 1) * b);
}

HG_OP(rsub) {
  op.aten_strides(Strides::ElementwiseReversed);
  const Axis s = op.axes("S");
  const auto [a, b] = broadcast_pair(op, Also::Integers, Gives::Same, s);
  op.composite_output("out", {s}, call("sub", {b, a, op.real("alpha", 1)}));
}

HG_OP(mul) {
  auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a.may_be_wider() * b.may_be_wider());
}

HG_OP(addcmul) {
  op.takes(Also::Integers);
  const auto [self, first, second, value] = scaled_term(op);
  op.output("out", self + value * first * second);
}

HG_OP(addcdiv) {
  auto [self, first, second, value] = scaled_term(op);
  op.aten_requires(first.dtype().is_floating() || second.dtype().is_floating(), "tensor1",
                   "or tensor2 must be floating");
  op.output("out", self + value * first / second.domain(0.5, 3));
}

HG_OP(lerp) {
  op.promotes();
  const Axis s = op.axes("S");
  const Input from = op.input("self", {s}).broadcasts();
  const Input to = op.input("end", {s}).broadcasts();
  const Input weight = op.input("weight", {s}).broadcasts();
  op.aten_requires(to.dtype().is(from.dtype()), "end", "must have the dtype of self");
  op.aten_requires(weight.rank() == 0 || weight.dtype().is(from.dtype()), "weight",
                   "must have the dtype of self");
  op.output("out", with_tangent(lerp(from, to, weight),
                                (1 - weight) * d(from) + weight * d(to) + (to - from) * d(weight)));
}

HG_OP(copysign) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool, Gives::Float32);
  op.output("out", copysign(a, b));
}
