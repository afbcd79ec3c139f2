// The p-norms of the differences between the rows of two batches of matrices.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

struct Rows {
  explicit Rows(Op& op)
      : batch(op.axes("B")), left(op.axis("P")), right(op.axis("R")), features(op.axis("M")) {}

  [[nodiscard]] Shape pairs() const { return {batch, left, right}; }
  [[nodiscard]] Shape first() const { return {batch, left, features}; }
  [[nodiscard]] Shape second() const { return {batch, right, features}; }

  Axis batch, left, right, features;
};

Scalar declare_p(Op& op) {
  const Scalar p = op.real("p", 2).examples({2, 1, 0, 3, 1.5, kInfinity});
  op.require(p >= 0, "p", "must not be negative, as {} is", {p});
  return p;
}

/// The orders 1 and 2 have kernels of their own, which ignore p. With the order 0 it counts.
Scalar order_of(const Scalar& p) { return select(p == 1, 1, select(p == 2, 2, 0)); }

/// ATen broadcasts batches, so another one is valid, though not supported.
Tensor input_of_same_batch(Op& op, const Rows& axes, const std::string& name, const Shape& shape) {
  constexpr int kMostDims = 4;
  const Axis& other = shape[0].axes[0];
  const Tensor input = op.input(name, shape).domain(1, 3);
  Scalar is_same = axes.batch.rank() == other.rank() && other.rank() <= kMostDims;
  for (int back = -1; back >= -kMostDims; --back)
    is_same = is_same && axes.batch.size(back) == other.size(back);
  op.supports(is_same, name, "must have the batch of x1, in {} dimensions at most", {kMostDims});
  return input;
}

Tensor second_input(Op& op, const Rows& axes) {
  return input_of_same_batch(op, axes, "x2", {op.axes("C"), axes.right, axes.features});
}

}  // namespace

HG_OP(_distances) {
  op.composite_derivatives();
  const Rows axes(op);
  const Tensor x1 = op.input("x1", axes.first());
  const Tensor difference = x1 - op.input("x2", axes.second()), far = abs(difference);
  const Scalar p = declare_p(op);
  const int order = op.choice("order", 3);
  if (order == 1) {
    op.output("out", axes.pairs(), sum(far, {axes.features}));
  } else if (order == 2) {
    const Tensor total = sum(difference * difference, {axes.features});
    op.output("out", axes.pairs(), select(total == 0, 0, sqrt(total)));
  } else {
    const Scalar power = select(p == 0 || p == kInfinity, 1, p);
    const Tensor total =
        sum(select(p == 0, minimum(ceil(far), 1), select(far == 0, 0, pow(far, power))),
            {axes.features});
    op.output("out", axes.pairs(),
              select(p == kInfinity && axes.features.size() > 0, max(far, {axes.features}),
                     select(total == 0, 0, pow(total, 1 / power))));
  }
}

// As in ATen, each of the largest differences gets the whole slope of the maximum norm.
HG_OP(_distances_backward) {
  op.composite_derivatives();
  const Rows axes(op);
  const Tensor g = op.input("grad_output", axes.pairs());
  const Tensor x1 = op.input("x1", axes.first());
  const Tensor difference = x1 - op.input("x2", axes.second());
  const Scalar p = declare_p(op);
  const Tensor norm = op.input("cdist", axes.pairs()).domain(1, 3);
  const int order = op.choice("order", 3);
  const Tensor inverse = select(norm == 0, 0, 1 / norm), ratio = abs(difference) * inverse;
  const Tensor steepness =
      select(p == 0, 0,
             select(p == kInfinity, to_real(abs(difference) == norm),
                    select(ratio == 0, 0, pow(ratio, select(p == kInfinity, 1, p - 1)))));
  const Tensor terms = order == 2
                           ? g * inverse * difference
                           : g * (order == 1 ? sign(difference) : sign(difference) * steepness);
  op.output("out", axes.first(), sum(terms, {axes.right}));
}

HG_OP(_cdist_forward) {
  const Rows axes(op);
  const Tensor x1 = op.input("x1", axes.first());
  const Tensor x2 = second_input(op, axes);
  const Scalar p = declare_p(op);
  op.optional_integer("compute_mode").examples({0, 2});
  op.composite_output("out", axes.pairs(), call("_distances", {x1, x2, p, order_of(p)}));
}

HG_OP(_cdist_backward) {
  const Rows axes(op);
  const Shape pairs{op.axes("G"), axes.left, axes.right};
  const Tensor g = op.input("grad_output", pairs);
  const Tensor x1 = op.input("x1", axes.first());
  const Tensor x2 = second_input(op, axes);
  const Scalar p = declare_p(op);
  const Tensor norm = input_of_same_batch(op, axes, "cdist", pairs);
  op.composite_output("out", axes.first(),
                      call("_distances_backward", {g, x1, x2, p, norm, order_of(p)}));
}
