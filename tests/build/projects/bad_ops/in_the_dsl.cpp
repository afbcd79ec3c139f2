#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(wrong_sum) {
  const Axis n = op.axis("N"), d = op.axis("D");
  const Tensor x = op.input("x", {n});
  const Tensor y = sum(x, {d});  // wrong_sum: names the axes {D}, but its operand has {N}
  op.output("out", y);
}

HG_OP(wrong_output) {
  const Axis n = op.axis("N"), d = op.axis("D");
  const Tensor x = op.input("x", {n, d});
  op.output("out", {n}, x);  // wrong_output: its value also varies along {D}
}

HG_OP(no_rule) {
  const Axis n = op.axis("N");
  const Tensor x = op.input("x", {n});
  const Tensor y = at_max(-x, x, {n});  // no_rule: at_max() has no derivative rule
  op.output("out", y);
}

HG_OP(open_axis) {  // open_axis: no input determines the extent of {M}
  const Axis n = op.axis("N"), m = op.axis("M");
  op.output("out", {n, m}, op.input("x", {n}));
}

HG_OP(mixed_state) {
  const Axis t = op.axis("T"), h = op.axis("H");
  const Tensor x = op.input("self", {t, h});
  const auto step = [&](const Tensor& previous) { return sum(previous, {h}) + x; };
  op.output("out", scan(t, 0, step));  // mixed_state: must take its state point by point
}
