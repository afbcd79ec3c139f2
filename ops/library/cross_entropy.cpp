#include "nll_loss.h"

using namespace halograd::dsl;

namespace {

/// With no output to start from, backward takes the exponentials that it must sum anyway.
Tensor unstored_log_softmax(const Tensor& x, const Axis& classes) {
  const Tensor weights = exp(x - max(x, {classes}));
  return with_tangent(log_softmax(x, {classes}),
                      d(x) - sum(weights * d(x), {classes}) / sum(weights, {classes}));
}

}  // namespace

// Not an ATen op: the NLL loss of a log-softmax that is never stored.
HG_OP(cross_entropy) {
  NllLoss(op, "nll_loss", op.axes("N", 0, 1), {}).define_of(unstored_log_softmax);
}
