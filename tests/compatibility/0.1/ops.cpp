#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(centered) {
  const Axis rows = op.axes("N"), columns = op.axis("C");
  const Tensor x = op.input("self", {rows, columns});
  const Tensor weight = op.input("weight", {columns}).or_else(1);
  const Tensor center = mean(x, {columns});
  op.output("out", (x - center) * weight * op.real("scale", 1));
  op.output("center", {rows}, center);
}

HG_OP(window_sums) {
  const Axis length = op.axis("L"), tap = op.axis("T", 2);
  const Tensor x = op.input("self", {length});
  const Scalar stride = op.integer("stride", 1).examples({1, 2});
  op.require(stride > 0, "stride", "must be positive, not {}", {stride});
  const Axis position = op.axis("P", length.size() / stride);
  op.output("out", {position},
            sum(x.at({{length, window(position, tap, stride, 0, 1)}}, 0), {tap}));
}

HG_OP(looked_up) {
  const Axis entries = op.axis("E"), picks = op.axis("P");
  const Tensor table = op.input("table", {entries});
  const Tensor index = op.indices("index", {picks}).indexes(entries.size());
  op.output("out", {picks}, table.at({{entries, index}}));
}

HG_OP(cubed) {
  const Input x = op.input("self", {op.axes("S")});
  op.gradient(x, 3 * x * x * op.cotangent(op.output("out", x * x * x)));
}

HG_OP(accumulated) {
  const Axis all = op.axes("S");
  const State total = op.state("total", {all});
  total.update(total + op.input("term", {all}));
}
