#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(pointwise_words) {
  const Tensor x = op.input("x", {op.axis("N")});
  op.output("out",
            relu(x) * gelu(x) + softplus(x) * gelu_tanh(x) + clamp(x, -1, 1) * detach(x) * silu(x));
}

HG_OP(words_along_an_axis) {
  const Axis n = op.axis("N"), t = op.axis("T");
  const Tensor x = op.input("x", {n, t});
  const Tensor moved = shift(x, t, op.integer("offset"), 0.5);
  op.output("out", softmax(moved, {t}) * logsumexp(x, {t}) + shift(log_softmax(x, {t}), t, -1));
}

namespace own {

template <class Value>
Value relu(const Value& x) {
  return x + 100;
}

}  // namespace own

HG_OP(with_its_own_relu) {
  using namespace own;  // NOLINT(google-build-using-namespace): both must be in sight.
  op.output("out", relu(Tensor(op.input("x", {}))));
}
