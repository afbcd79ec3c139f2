#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(gated_sum) {
  const Axis n = op.axis("N"), t = op.axis("T"), c = op.axis("C");
  const Tensor gate = op.input("gate", {n, t, c}).domain(0, 1);
  const Tensor x = op.input("x", {n, t, c});
  op.output("out", scan(t, 0, [&](const Tensor& previous) { return gate * previous + x; }));
}
