// The state space layer of Mamba. Each channel has N states, which decay at rates that the input
// picks.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(selective_scan) {
  const Axis batch = op.axis("B"), time = op.axis("L"), channel = op.axis("D"),
             state = op.axis("N");
  const Tensor u = op.input("u", {batch, time, channel});
  const Tensor delta = softplus(op.input("delta", {batch, time, channel}));
  const Tensor a = op.input("a", {channel, state}).domain(-2, -0.1);
  const Tensor b = op.input("b", {batch, time, state});
  const Tensor c = op.input("c", {batch, time, state});
  const Tensor skip = op.input("skip", {channel});

  const Tensor h = scan(
      time, 0, [&](const Tensor& previous) { return exp(delta * a) * previous + delta * u * b; });
  op.output("out", sum(h * c, {state}) + skip * u);
}
