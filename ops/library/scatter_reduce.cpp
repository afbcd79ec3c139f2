#include "gather.h"

using namespace halograd::dsl;

namespace {

/// Sorting by target makes each product a run of neighbors, whose last running value stays.
Tensor scatter_product(Op& op, const Gathering& in, const Tensor& base, const Tensor& terms) {
  op.supports(in.self.along.size() <= 0x1p24, "self", "may have 2^24 elements along dim at most");
  const Axis ranks = op.resized(in.own.along, in.own.along.size());
  const Index sorted{in.own.along, sorted_positions(in.index, in.own.along, ranks, false)};
  const Tensor target = in.index.at({sorted}, 0), factor = terms.at({sorted}, 0);
  const Tensor goes_on = shift(target, ranks, 1, -1) == target;
  const Tensor running =
      scan(ranks, 1.0, [&](const Tensor& so_far) { return select(goes_on, so_far, 1) * factor; });
  return scatter_over(base, running, {in.targets[0], {in.self.along, target}},
                      {in.own.line, ranks});
}

}  // namespace

HG_OP(scatter_reduce) {
  op.composite_derivatives();
  const Gathering in(op, false);
  const Tensor terms = Source(op, in).terms;
  const std::string reduce = op.choice("reduce", {"sum", "prod", "mean", "amax", "amin"});
  const Tensor count = scatter_sum(1.0, in.targets, {in.own.all});
  const Tensor keeps = op.flag("include_self", true) || count == 0;
  if (reduce == "prod") {
    const Tensor ones = select(count > 0, 0.0, 1.0);
    op.output("out", {in.s}, select(keeps, in.x, 1) * scatter_product(op, in, ones, terms));
  } else if (reduce == "amax" || reduce == "amin") {
    const Scalar side = reduce == "amax" ? 1.0 : -1.0;
    const Tensor largest = scatter_max(side * terms, in.targets, {in.own.all});
    op.output("out", {in.s}, side * select(keeps, maximum(side * in.x, largest), largest));
  } else {
    const Tensor total = select(keeps, in.x, 0) + scatter_sum(terms, in.targets, {in.own.all});
    op.output("out", {in.s}, reduce == "sum" ? total : total / (count + to_real(keeps)));
  }
}
