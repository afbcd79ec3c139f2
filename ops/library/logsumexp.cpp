#include "reductions.h"

using namespace halograd::dsl;

HG_OP(logsumexp) {
  op.takes(Also::IntegersAndBool, Gives::Float32);
  const Reduction in(op);
  const Axis reduced = in.dims();
  op.output("out", in.result(), logsumexp(in.x, {reduced}));
}
