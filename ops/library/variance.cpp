#include "reductions.h"

using namespace halograd::dsl;

namespace {

enum class Spread : unsigned char { Variance, Deviation };

void define_spread(Op& op, Spread kind, bool with_mean) {
  const Reduction in(op);
  const Axis reduced = in.dims();
  const Scalar correction = op.real("correction", 1).examples({1, 0, 0.5, -1});
  const Scalar count = to_real(reduced.size());
  const Scalar freedom = select(count > 0, maximum(count - correction, 0), 0);
  const Shape result = in.result();
  // Large values are scaled down, so that only a result that does not fit overflows.
  const Scalar large = select(op.epsilon() < 1e-10, 0x1p320, 0x1p40);
  const Tensor peak = max(abs(in.x), {reduced});
  const Tensor scale =
      select(peak > large * large, 1 / (large * large), select(peak > large, 1 / large, 1));
  if (kind == Spread::Variance) {
    const auto [mean, variance] = moments(in.x, {reduced}, scale);
    op.output("out", result, variance * (count / freedom));
    if (with_mean) op.output("mean", result, mean);
    return;
  }
  // Nor may the squares of small values vanish.
  const Tensor factor =
      select(peak < 1 / (large * large), large * large, select(peak < 1 / large, large, scale));
  const auto [mean, variance] = moments(in.x * factor, {reduced});
  const Tensor square = variance * (count / freedom);
  op.output("out", result, select(square == 0, 0, sqrt(square)) / factor);
  if (with_mean) op.output("mean", result, mean / factor);
}

}  // namespace

HG_OP(var) { define_spread(op, Spread::Variance, false); }
HG_OP(var_mean) { define_spread(op, Spread::Variance, true); }
HG_OP(std) { define_spread(op, Spread::Deviation, false); }
HG_OP(std_mean) { define_spread(op, Spread::Deviation, true); }
