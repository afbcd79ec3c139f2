// Plain Halide that Halide's autodiff cannot take, with its gradient stated.
#include <halograd/plain.h>

using namespace halograd::dsl;

namespace {

std::pair<Input, Tensor> strict_square(Op& op) {
  const Axis n = op.axis("N");
  const Input x = op.input("x", {n});
  const auto algorithm = [](const PlainOperands& in) {
    const Halide::Var i;
    Halide::Func out;
    out(i) = strict_float(in[0](i) * in[0](i));
    return out;
  };
  return {x, op.cotangent(op.output("out", plain({n}, {x}, algorithm)))};
}

}  // namespace

HG_OP(plain_with_gradient) {
  const auto [x, g] = strict_square(op);
  op.gradient(x, 2 * x * g);
  op.composite_derivatives();
}

HG_OP(plain_with_calls) {
  const auto [x, g] = strict_square(op);
  op.composite_gradient(x, call("mul", {call("add", {x, x}), g}));
}
