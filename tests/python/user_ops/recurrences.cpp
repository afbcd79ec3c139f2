// test_recurrences.py has each of these as a loop in PyTorch.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(linear_recurrence) {
  const Axis s = op.axes("S");
  const Tensor a = op.input("a", {s}).domain(-1, 1);
  const Tensor b = op.input("b", {s});
  const Axis t = s.pick(op.integer("dim"));
  op.output("out", scan(t, 0, [&](const Tensor& previous) { return a * previous + b; }));
}

HG_OP(backward_rnn) {
  const Axis n = op.axis("N"), t = op.axis("T"), h = op.axis("H");
  const Tensor x = op.input("x", {n, t, h});
  const Tensor w = op.input("w", {h});
  const Tensor last = op.input("last", {n, h});
  const auto step = [&](const Tensor& later) { return tanh(w * later + x); };
  op.output("out", silu(scan(t, last, step, From::End)) * x);
}

// Two states, and a surrogate gradient.
HG_OP(spiking_neuron) {
  const Axis t = op.axis("T"), h = op.axis("H");
  const Tensor x = op.input("x", {t, h});
  const Scalar leak = op.real("leak", 0.8);
  const std::vector<Tensor> states = scan(t, {0, 0}, [&](const std::vector<Tensor>& previous) {
    const Tensor potential = leak * previous[0] * (1 - previous[1]) + x;
    const Tensor spike = with_tangent(to_real(potential > 0.5), d(sigmoid(4 * (potential - 0.5))));
    return std::vector{potential, spike};
  });
  op.output("spikes", states[1]);
}

HG_OP(padded_recurrence) {
  const Axis t = op.axis("T");
  const Tensor x = op.input("x", {t});
  const Tensor h = scan(t, 1, [&](const Tensor& previous) { return sin(x * previous); });
  op.output("out", select(t.index() < op.integer("length"), h, 0));
}
