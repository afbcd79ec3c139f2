// Positions that come from float arithmetic, which must be as strict in a guard as in a value.
#include "halograd/dsl.h"

using namespace halograd::dsl;

HG_OP(sample_line) {
  const Axis n = op.axis("N"), w = op.axis("W");
  const Tensor line = op.input("line", {w});
  const Tensor u = ((op.input("grid", {n}).domain(-1.2, 1.2) + 1) * w.size() - 1) / 2;
  const Tensor left = to_integer(floor(u));
  op.output("out", {n}, lerp(line.at({{w, left}}, 0), line.at({{w, left + 1}}, 0), u - floor(u)));
}
