// The p-norms of the differences between rows.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

/// Only the unusual orders pay for a power.
class Norm {
 public:
  Norm(Op& op, const Axis& features)
      : features_(features), p_(op.real("p", 2).examples({2, 1, 0, 3, 1.5, kInfinity})) {
    op.require(p_ >= 0, "p", "must not be negative, as {} is", {p_});
  }

  [[nodiscard]] Tensor of(const Tensor& difference) const {
    const Tensor far = abs(difference);
    const Scalar power = select(p_ == 0 || p_ == kInfinity, 1, p_);
    const Tensor unusual =
        select(p_ == 0, minimum(ceil(far), 1), select(far == 0, 0, pow(far, power)));
    const Tensor total =
        sum(select(p_ == 2, difference * difference, select(power == 1 && p_ != 0, far, unusual)),
            {features_});
    const Tensor root = select(total == 0, 0, select(p_ == 2, sqrt(total), pow(total, 1 / power)));
    return select(p_ == kInfinity && features_.size() > 0, max(far, {features_}), root);
  }

  /// As in ATen, each of the largest differences gets the whole slope of the maximum norm.
  [[nodiscard]] Tensor slope(const Tensor& difference, const Tensor& norm) const {
    const Tensor ratio = difference * select(norm == 0, 0, 1 / norm);
    const Scalar is_flat = p_ == 0 || p_ == 1 || p_ == kInfinity;
    const Tensor counts = p_ == 1 || (p_ != 0 && abs(difference) == norm);
    const Tensor steepness =
        select(is_flat, to_real(counts), select(ratio == 0, 0, pow(abs(ratio), p_ - 1)));
    return select(p_ == 2, ratio, sign(difference) * steepness);
  }

 private:
  Axis features_;
  Scalar p_;
};

struct Across {
  explicit Across(Op& op)
      : batch(op.axes("B")), left(op.axis("P")), right(op.axis("R")), features(op.axis("M")) {}

  /// Declares x1 and x2.
  [[nodiscard]] Tensor differences(Op& op) const {
    const Tensor x1 = op.input("x1", {batch, left, features}).broadcasts();
    return x1 - op.input("x2", {batch, right, features}).broadcasts();
  }

  Axis batch, left, right, features;
};

/// The pairs of rows above the diagonal, in row-major order.
struct Within {
  explicit Within(Op& op)
      : rows(op.axis("N")),
        features(op.axis("M")),
        pairs(op.axis("K", rows.size() * (rows.size() - 1) / 2)) {
    op.supports(rows.size() <= 0x1p15, "self", "may have 2^15 rows at most");
    // Counted from the end, the row of t + 1 pairs starts at the triangular number of t.
    const Tensor back = pairs.size() - 1 - pairs.index();
    const Tensor guess = to_integer(sqrt(2 * to_real(back) + 0.25));
    const Tensor t = select(guess * (guess + 1) / 2 > back, guess - 1, guess);
    first = rows.size() - 2 - t;
    second = rows.size() - 1 - back + t * (t + 1) / 2;
  }

  [[nodiscard]] Tensor differences(const Tensor& x) const {
    return x.at({{rows, first}}) - x.at({{rows, second}});
  }

  Axis rows, features, pairs;
  Tensor first = 0, second = 0;
};

}  // namespace

HG_OP(_cdist_forward) {
  op.composite_derivatives();
  const Across axes(op);
  const Tensor differences = axes.differences(op);
  op.output("out", {axes.batch, axes.left, axes.right}, Norm(op, axes.features).of(differences));
  op.optional_integer("compute_mode").examples({0, 2});
}

HG_OP(_cdist_backward) {
  op.composite_derivatives();
  const Across axes(op);
  const Tensor g = op.input("grad", {axes.batch, axes.left, axes.right});
  const Tensor differences = axes.differences(op);
  const Norm norm(op, axes.features);
  const Tensor y = op.input("cdist", {axes.batch, axes.left, axes.right}).domain(1, 3);
  op.output("out", {axes.batch, axes.left, axes.features},
            sum(g * norm.slope(differences, y), {axes.right}));
}

HG_OP(_pdist_forward) {
  op.composite_derivatives();
  const Within axes(op);
  const Tensor x = op.input("self", {axes.rows, axes.features});
  op.output("out", {axes.pairs}, Norm(op, axes.features).of(axes.differences(x)));
}

HG_OP(_pdist_backward) {
  op.composite_derivatives();
  const Within axes(op);
  const Tensor g = op.input("grad", {axes.pairs});
  const Tensor x = op.input("self", {axes.rows, axes.features});
  const Norm norm(op, axes.features);
  const Tensor y = op.input("pdist", {axes.pairs}).domain(1, 3);
  const Tensor terms = g * norm.slope(axes.differences(x), y);
  op.output("out", scatter_sum(terms, {{axes.rows, axes.first}}, {axes.pairs}) -
                       scatter_sum(terms, {{axes.rows, axes.second}}, {axes.pairs}));
}
