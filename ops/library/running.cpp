// Running products, extremes and log-sum-exps along one dimension.
#include "reductions.h"

using namespace halograd::dsl;

namespace {

/// ATen's (self, dim).
struct Line {
  explicit Line(Op& op)
      : s(op.axes("S")), x(op.input("self", {s})), along(s.pick(op.integer("dim"))) {}

  Axis s;
  Input x;
  Axis along;
};

/// The latest of equal values wins, and NaN stays.
void define_extreme(Op& op, bool is_max) {
  const Line in(op);
  op.supports(in.along.size() <= 0x1p24, "self", "may have 2^24 elements along dim at most");
  const std::vector<Tensor> best = scan(
      in.along, {is_max ? -kInfinity : kInfinity, 0.0}, [&](const std::vector<Tensor>& so_far) {
        const Tensor wins = is_nan(in.x) || (is_max ? in.x >= so_far[0] : in.x <= so_far[0]);
        return std::vector{select(wins, in.x, so_far[0]),
                           select(wins, to_real(in.along.index()), so_far[1])};
      });
  op.output("values", {in.s}, best[0]);
  op.output("indices", {in.s}, to_integer(best[1]));
}

}  // namespace

HG_OP(cummax) { define_extreme(op, true); }

HG_OP(cummin) { define_extreme(op, false); }

HG_OP(cumprod) {
  Line in(op);
  in.x.domain(-1.25, 1.25);
  op.output("out", scan(in.along, 1.0, [&](const Tensor& so_far) { return so_far * in.x; }));
  op.dtype("dtype");
}

// The sum is kept apart from its largest term, whose rounding would swamp it in the derivatives.
HG_OP(logcumsumexp) {
  const Line in(op);
  const std::vector<Tensor> parts =
      scan(in.along, {-kInfinity, 0.0}, [&](const std::vector<Tensor>& so_far) {
        const Tensor largest = maximum(so_far[0], in.x);
        const Tensor total = so_far[1] * exp(so_far[0] - largest) + exp(in.x - largest);
        return std::vector{largest, select(abs(largest) == kInfinity, 1, total)};
      });
  op.output("out", {in.s}, parts[0] + log(parts[1]));
}
