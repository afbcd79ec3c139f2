// Products with weights of 8 and of 4 bits, which are unpacked as they are read.
#include "halograd/dsl.h"

using namespace halograd::dsl;

HG_OP(_weight_int8pack_mm) {
  const Axis m = op.axis("M"), k = op.axis("K"), n = op.axis("N");
  const Tensor x = op.input("self", {m, k});
  const Tensor weight = op.input("mat2", {n, k}).int8();
  const Tensor scales = op.input("scales", {n});
  op.output("out", {m, n}, sum(x * weight, {k}) * scales);
}

// A byte holds two neighbours along K, the first in its low half. A weight is its four bits times
// its group's scale, plus the group's offset.
HG_OP(weight_int4_mm) {
  const Axis m = op.axis("M"), n = op.axis("N");
  const Axis group = op.axis("G"), byte = op.axis("B"), half = op.axis("H", 2);
  const Tensor x = op.input("self", {m, group * byte * half});
  const Tensor packed = op.input("packed", {n, group * byte}).uint8();
  const Tensor scales = op.input("scales", {n, group}).may_be_wider().constant();
  const Tensor offsets = op.input("offsets", {n, group}).may_be_wider().constant();
  const Tensor bits = select(half.index() == 0, remainder(packed, 16), floor_divide(packed, 16));
  op.output("out", {m, n}, sum(x * (bits * scales + offsets), {group, byte, half}));
}
