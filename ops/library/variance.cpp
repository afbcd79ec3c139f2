#include "reductions.h"

using namespace halograd::dsl;

HG_OP(var) {
  const Reduction in(op);
  const Axis reduced = in.dims();
  const Scalar correction = op.real("correction", 1).examples({1, 0, 0.5, -1});
  const Scalar count = to_real(reduced.size());
  const Scalar freedom = select(count > 0, maximum(count - correction, 0), 0);
  // Large values are scaled down, so that only a variance that does not fit overflows.
  const Scalar large = select(op.epsilon() < 1e-10, 0x1p320, 0x1p40);
  const Tensor peak = max(abs(in.x), {reduced});
  const Tensor scale =
      select(peak > large * large, 1 / (large * large), select(peak > large, 1 / large, 1));
  op.output("out", in.result(), moments(in.x, {reduced}, scale).variance * (count / freedom));
}
