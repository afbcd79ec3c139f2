// Quotients, remainders and powers.
#include "pointwise.h"

using namespace halograd::dsl;

namespace {

/// The divisor of an op that keeps integers as they are, and so has no infinity to give.
Tensor checked(Op& op, Input divisor) {
  op.require_all(divisor != 0, "other", "holds an integer zero (ZeroDivisionError)",
                 !op.is_floating());
  return divisor.domain(1, 4);
}

}  // namespace

HG_OP(div) {
  auto [a, b] = broadcast_pair(op, Also::IntegersAndBool, Gives::Float32);
  a.may_be_wider();
  b.may_be_wider();
  const std::string mode = op.choice("rounding_mode", {"none", "trunc", "floor"}, "none");
  if (mode == "none") {
    op.output("out", a / b.domain(0.5, 3));
    return;
  }
  op.takes(Also::IntegersAndBool);
  op.aten_supports(!op.is_bool(), "rounding_mode", "is not implemented for bool");
  const Tensor divisor = checked(op, b);
  op.output("out", mode == "trunc" ? trunc(a / divisor) : floor_divide(a, divisor));
}

HG_OP(floor_divide) {
  auto [a, b] = broadcast_pair(op, Also::Integers);
  op.output("out", floor_divide(a.may_be_wider(), checked(op, b.may_be_wider())));
}

HG_OP(fmod) {
  auto [a, b] = broadcast_pair(op, Also::Integers);
  op.output("out", fmod(a.domain(-9, 9), checked(op, b)));
}

HG_OP(remainder) {
  auto [a, b] = broadcast_pair(op, Also::Integers);
  op.output("out", remainder(a.domain(-9, 9), checked(op, b)));
}

HG_OP(pow) {
  op.takes(Also::Integers);
  op.promotes();
  const Axis s = op.axes("S");
  const Tensor base = op.input("self", {s}).broadcasts().domain(0.25, 3);
  op.output("out", pow(base, op.input("exponent", {s}).broadcasts().domain(-3, 5)));
}

HG_OP(pow_scalar) {
  op.serves("pow.Tensor_Scalar");
  const Tensor base = single(op, Also::IntegersAndBool).domain(0.25, 3);
  const Scalar exponent =
      op.real("exponent").promotes().examples({-2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 3, 5});
  op.require(op.is_floating() || exponent >= 0, "exponent",
             "must not be negative for integers, but is {}", {exponent});
  op.output("out", pow(base, exponent));
}
