// Not ATen's ops: what any gather or scatter is stated in, for derivatives of higher orders.
// Positions count a tensor's elements in row-major order.
#include "sized_run.h"

using namespace halograd::dsl;

HG_OP(_positions) {
  op.takes_only(Also::Int64);
  const Axis s = sized_run(op, "size");
  op.output("out", {s}, s.index());
}

// A position out of range gives 0.
HG_OP(_take) {
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S"), p = op.axes("P");
  const Tensor x = op.input("self", {s});
  op.output("out", {p}, x.at({{s, op.indices("positions", {p}).domain(-1, 8)}}, 0));
}

HG_OP(_put_sums) {
  op.takes(Also::Int64);
  const Axis p = op.axes("P");
  const Tensor terms = op.input("terms", {p});
  const Tensor positions = op.indices("positions", {p}).domain(-1, 8);
  const Axis s = sized_run(op, "size");
  op.output("out", {s}, scatter_sum(terms, {{s, positions}}, {p}, Outside::Dropped));
}

// A position that no term has gives -infinity.
HG_OP(_put_maxima) {
  const Axis p = op.axes("P");
  const Tensor terms = op.input("terms", {p});
  const Tensor positions = op.indices("positions", {p}).domain(-1, 8);
  const Axis s = sized_run(op, "size");
  op.output("out", {s}, scatter_max(terms, {{s, positions}}, {p}, Outside::Dropped));
}

// A position that no term has gives -1.
HG_OP(_put_largest) {
  op.takes_only(Also::Int64);
  const Axis p = op.axes("P");
  const Tensor terms = op.indices("terms", {p});
  const Tensor positions = op.indices("positions", {p}).domain(-1, 8);
  const Axis s = sized_run(op, "size");
  op.output("out", {s}, scatter_max(terms, {{s, positions}}, {p}, Outside::Dropped));
}
