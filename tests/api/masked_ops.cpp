// Products with a causal mask, of which only the first may leave out what is masked.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

void masked_products(Op& op, double fill) {
  const Axis row = op.axis("L"), column = op.axis("S"), d = op.axis("D"), e = op.axis("E");
  const Tensor q = op.input("query", {row, d});
  const Tensor k = op.input("key", {column, d});
  const Tensor v = op.input("value", {column, e});
  const Tensor weights = select(column.index() <= row.index(), sum(q * k, {d}), fill);
  op.output("out", {row, e}, sum(weights * v, {column}));
}

}  // namespace

HG_OP(masked_by_zeros) { masked_products(op, 0); }

HG_OP(masked_by_ones) { masked_products(op, 1); }
