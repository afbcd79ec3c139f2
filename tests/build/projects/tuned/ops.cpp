#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(cube) {
  const Tensor x = op.input("input", {op.axes("S")});
  op.output("out", x * x * x);
}

HG_OP(total) {
  const Axis terms = op.axis("N");
  op.output("out", sum(op.input("input", {terms}), {terms}));
}
