// Ops whose derivatives depend on an author's rule, on a guarded arm or on a computed index.
#include <halograd/dsl.h>

using namespace halograd::dsl;

namespace {

Input any_shape(Op& op) { return op.input("x", {op.axes("S")}); }
Tensor rounded(const Tensor& x) { return with_tangent(round(x), d(x)); }

}  // namespace

HG_OP(shifted_entries) {
  const Axis s = op.axis("S"), i = op.axis("I");
  const Tensor x = op.input("x", {s});
  const Tensor p = to_integer(op.input("p", {i}));
  const Scalar divisor = op.integer("divisor");
  int count = 0;
  for (const Tensor& index : {p + 1, 2 * p, 1 - p, p / divisor, p % divisor + 2})
    op.output("out" + std::to_string(count++), {i}, x.at({{s, index}}, 0));
}

HG_OP(stretched_entries) {
  const Axis s = op.axis("S"), i = op.axis("I", 4);
  const Tensor x = op.input("x", {s});
  op.output("out", {i}, x.at({{s, 4 * to_integer(i.index() * op.real("step")) + 1}}, 0));
}

HG_OP(straight_through) {
  const Tensor x = any_shape(op);
  op.output("out", rounded(x) * x);
}

HG_OP(straight_through_by_calls) {
  op.composite_derivatives();
  const Tensor x = any_shape(op);
  op.output("out", rounded(x) * x);
}

HG_OP(straight_through_backward) {
  const Axis s = op.axes("S");
  const Tensor x = op.input("x", {s});
  op.output("out", pullback(rounded(x) * x, op.input("g", {s}), x));
}

// Only the rule reads `slope`, and backward for `z` must save it all the same.
HG_OP(rule_reads_more) {
  const Axis s = op.axes("S");
  const Tensor x = op.input("x", {s});
  const Tensor slope = op.input("slope", {s});
  op.output("out", with_tangent(round(x), slope * d(x)) * op.input("z", {s}));
}

HG_OP(reversed_gradient) {
  const Tensor x = any_shape(op);
  op.output("out", with_tangent(x, -2 * d(x)) * x);
}

HG_OP(halved_gradient) {
  const Tensor y = exp(any_shape(op));
  op.output("out", with_tangent(y, 0.5 * d(y)) + y);
}

HG_OP(angle_or_square) {
  const Tensor x = any_shape(op);
  op.output("out", select(abs(x) < 1, acos(x), x * x));
}

HG_OP(angle_or_square_by_calls) {
  op.composite_derivatives();
  const Tensor x = any_shape(op);
  op.output("out", select(abs(x) < 1, acos(x), x * x));
}

HG_OP(safe_direction) {
  const Axis r = op.axis("R"), c = op.axis("C");
  const Tensor x = op.input("x", {r, c});
  op.output("out", select(x != 0, x / sqrt(sum(x * x, {c})), 0));
}

HG_OP(masked_scores) {
  const Axis m = op.axis("M"), n = op.axis("N"), k = op.axis("K");
  const Tensor a = op.input("a", {m, k});
  const Tensor b = op.input("b", {n, k});
  op.output("out", {m, n}, select(op.mask("kept", {m, n}), tanh(sum(a * b, {k})), 0));
}

HG_OP(stated_beside_calls) {
  const Axis s = op.axes("S");
  const Input x = op.input("x", {s});
  const Input w = op.input("w", {s});
  const Output y = op.composite_output("out", {s}, call("mul", {call("round", {x}), w}));
  op.composite_gradient(x, call("mul", {op.cotangent(y), y}));
}
