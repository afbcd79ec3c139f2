// Ops that copy a tensor, or overwrite all or some of its elements.
#include "pointwise.h"

using namespace halograd::dsl;

namespace {

/// Keeps the elements for which `keeps` holds, given how far each lies above the chosen diagonal.
void triangle(Op& op, const std::string& name, Tensor (*keeps)(const Tensor&)) {
  op.takes(Also::IntegersAndBool);
  const Axis rows = op.axis("M"), columns = op.axis("N");
  const Input x = op.input("self", {op.axes("B"), rows, columns});
  const Scalar diagonal = op.integer("diagonal", 0).examples({-2, 0, 1, 1e12});
  const Scalar nearest = minimum(maximum(diagonal, -rows.size()), columns.size());
  const Output y = op.output("out", select(keeps(columns.index() - rows.index() - nearest), x, 0));
  op.composite_gradient(x, call(name, {op.cotangent(y), diagonal}));
}

}  // namespace

HG_OP(clone) {
  op.aten_strides(Strides::LikeFirst);
  op.output("out", single(op, Also::IntegersAndBool));
}

HG_OP(_to_copy) {
  op.aten_strides(Strides::LikeFirst);
  const Tensor x = single(op, Also::IntegersAndBool);
  op.dtype("dtype");
  op.output("out", x);
}

HG_OP(copy) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  op.input("self", {s});
  op.output("out", op.input("src", {s}).broadcasts().converts());
}

HG_OP(fill) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  op.input("self", {s});
  op.output("out", {s}, op.input("value", {}).converts());
}

HG_OP(zero) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  op.input("self", {s});
  op.output("out", {s}, 0.0);
}

HG_OP(masked_fill) {
  op.aten_strides(Strides::RowMajor);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s}).broadcasts();
  const Tensor mask = op.mask("mask", {s}).broadcasts();
  op.output("out", select(mask, op.input("value", {}).converts(), x));
}

HG_OP(tril) {
  triangle(op, "tril", [](const Tensor& height) { return height <= 0; });
}

HG_OP(triu) {
  triangle(op, "triu", [](const Tensor& height) { return height >= 0; });
}

HG_OP(arange) {
  op.takes(Also::IntegersAndBool, Gives::Int64);
  const Scalar start = op.real("start", 0).promotes().truncates().examples({0, -3, 0.5});
  const Scalar end = op.real("end").promotes().truncates().examples({-9, 0, 1, 7, 70});
  const Scalar step = op.real("step", 1).promotes().truncates().examples({1, 3, -2, 0.25});
  op.dtype("dtype");
  op.require(step > 0 || step < 0, "step", "must not be {}", {step});
  op.require(abs(start) < kInfinity && abs(end) < kInfinity, "end", "and start must be finite");
  // A double holds only 53 bits of an integer.
  const auto is_whole = [](const Scalar& x) { return trunc(x) == x; };
  const Scalar exact = !op.is_floating() && is_whole(start) && is_whole(end) && is_whole(step);
  const auto reaches = [&](const Scalar& from, const Scalar& to) {
    return select(step > 0, from <= to, to <= from);
  };
  const Scalar first = to_integer(start), last = to_integer(end), stride = to_integer(step);
  op.require(select(exact, reaches(first, last), reaches(start, end)), "end",
             "{} cannot be reached from {} in steps of {}", {end, start, step});
  const Scalar count = ceil((end - start) / step);
  op.supports(count < 0x1p62, "end", "gives too many elements, {}", {count});
  // The distance itself may be beyond int64.
  const Scalar exact_count =
      last / stride - first / stride + select(reaches(last % stride, first % stride), 0, 1);
  const Axis n = op.axis("N", select(exact, exact_count, to_integer(count)));
  op.output("out", {n}, start + step * n.index());
}
