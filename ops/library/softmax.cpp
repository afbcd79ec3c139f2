#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

using Function = Tensor (*)(const AnyTensor&, const Axes&, Where);

void define_forward(Op& op, Function function) {
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  op.output("out", function(x, {s.pick(op.integer("dim"))}, {}));
  op.require(!op.flag("half_to_float", false).examples({0}), "half_to_float",
             "must be false on the CPU");
}

void define_backward(Op& op, Function function, double low, double high) {
  const Axis s = op.axes("S");
  const Tensor g = op.input("grad_output", {s});
  const Tensor output = op.input("output", {s}).domain(low, high);
  const Axis classes = s.pick(op.integer("dim"));
  op.dtype("input_dtype");
  const Tensor x = op.unknown({s});
  const Tensor y = function(x, {classes}, {});
  op.known(y, output);
  op.output("grad_input", pullback(y, g, x));
  op.composite_derivatives();
}

}  // namespace

HG_OP(_softmax) { define_forward(op, softmax); }
HG_OP(_softmax_backward_data) { define_backward(op, softmax, 0, 1); }
HG_OP(_log_softmax) { define_forward(op, log_softmax); }
HG_OP(_log_softmax_backward_data) { define_backward(op, log_softmax, -4, 0); }

// A row of minus infinity gives zeros.
HG_OP(_safe_softmax) {
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  const Axis classes = s.pick(op.integer("dim"));
  op.dtype("dtype");
  const Tensor y = select(max(x, {classes}) == -kInfinity, 0, softmax(x, {classes}));
  op.output("out", with_tangent(y, y * (d(x) - sum(y * d(x), {classes}))));
}
