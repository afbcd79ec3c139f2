// Comparisons, masks and bits.
#include "pointwise.h"

using namespace halograd::dsl;

namespace {

void bitwise(Op& op, Tensor (*operation)(const Tensor&, const Tensor&)) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.takes_only(Also::IntegersAndBool);
  op.output("out", operation(a, b)).constant();
}

}  // namespace

HG_OP(eq) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a == b);
}

HG_OP(ne) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a != b);
}

HG_OP(lt) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a < b);
}

HG_OP(le) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a <= b);
}

HG_OP(gt) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a > b);
}

HG_OP(ge) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a >= b);
}

HG_OP(logical_and) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a && b);
}

HG_OP(logical_or) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", a || b);
}

HG_OP(logical_xor) {
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool);
  op.output("out", (a || b) && !(a && b));
}

HG_OP(logical_not) { op.output("out", !single(op, Also::IntegersAndBool)); }

HG_OP(isnan) {
  const Tensor x = single(op, Also::IntegersAndBool);
  op.output("out", !(x >= 0 || x < 0));
}

HG_OP(isinf) {
  op.output("out", abs(single(op, Also::IntegersAndBool)) == kInfinity && op.is_floating());
}

HG_OP(signbit) { op.output("out", copysign(1, real_argument(op)) < 0); }

HG_OP(isin) {
  op.takes(Also::Integers);
  op.promotes();
  const Axis s = op.axes("S"), tests = op.axes("T");
  const Tensor elements = op.input("elements", {s}).constant();
  const Tensor candidates = op.input("test_elements", {tests}).constant();
  op.flag("assume_unique", false);
  op.supports(minimum(s.size(), tests.size()) <= 1024, "test_elements",
              "or else elements may have 1024 entries at most");
  const Tensor is_found = sum(select(elements == candidates, 1.0, 0.0), {tests}) > 0;
  op.output("out", {s}, select(op.flag("invert", false), !is_found, is_found));
}

HG_OP(bitwise_and) { bitwise(op, bitwise_and); }

HG_OP(bitwise_or) { bitwise(op, bitwise_or); }

HG_OP(bitwise_xor) { bitwise(op, bitwise_xor); }

HG_OP(bitwise_not) {
  op.takes_only(Also::IntegersAndBool);
  op.output("out", select(op.is_bool(), 1, -1) - single(op)).constant();
}

HG_OP(where) {
  const Axis s = op.axes("S");
  const Tensor condition = op.mask("condition", {s}).broadcasts().may_be_bytes();
  const auto [a, b] = broadcast_pair(op, Also::IntegersAndBool, Gives::Same, s);
  op.output("out", select(condition, a, b));
}
