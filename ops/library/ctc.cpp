// The forward variables of the CTC loss. Each label's depend on those of the one before it alone.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

/// The larger one cancels, so that the derivatives are smooth where the two are equal.
Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor larger = maximum(a, b);
  return select(abs(larger) == kInfinity, larger, larger + log(exp(a - larger) + exp(b - larger)));
}

}  // namespace

// For each time, the log-probabilities of being in the blank before a label, and in that label.
HG_OP(ctc_states) {
  const Axis time = op.axis("T"), batch = op.axis("N");
  const Tensor in_previous = op.input("in_previous", {time, batch});
  const Tensor blank = op.input("blank", {time, batch});
  const Tensor label = op.input("label", {time, batch});
  const Tensor repeats = op.mask("repeats", {batch});
  const Scalar start = select(op.flag("is_first", false), 0, -kInfinity);
  const Tensor arrival = shift(in_previous, time, 1, -kInfinity);
  const std::vector<Tensor> states =
      scan(time, {start, -kInfinity}, [&](const std::vector<Tensor>& before) {
        const Tensor ready = log_add_exp(before[0], arrival);
        return std::vector{ready + blank,
                           log_add_exp(before[1], select(repeats, before[0], ready)) + label};
      });
  op.output("in_blank", {time, batch}, states[0]);
  op.output("in_label", {time, batch}, states[1]);
}
