// Ops that put a tensor in the place of a slice of a larger one.
#include "sized_run.h"

using namespace halograd::dsl;

namespace {

/// Python's rule for either end of a slice.
Scalar clipped(const Scalar& end, const Axis& along) {
  return minimum(select(end < 0, maximum(end + along.size(), 0), end), along.size());
}

/// Declares (dim, start, end, step) and the output.
void define_slice(Op& op, const Axis& whole, Input& part, const Tensor& around) {
  const Axis along = whole.pick(op.integer("dim", 0));
  const Attribute start = op.optional_integer("start").examples({0, 1, 2, -3, -100});
  const Attribute end = op.optional_integer("end").examples({3, 20, -1, 1000000});
  const Scalar step = op.integer("step", 1).examples({1, 1, 2, 3});
  op.require(step > 0, "step", "must be positive, not {}", {step});
  const Scalar first = clipped(start, along);
  const Scalar last = select(end.given(), clipped(end, along), along.size()) - 1;
  const Scalar stride = maximum(minimum(step, along.size()), 1);
  const Axis sliced = op.resized(along, maximum((last - first) / stride + 1, 0));
  part.set_shape({whole.with(sliced)});

  const Tensor offset = along.index() - first;
  const Tensor shifted = part.at({{sliced, offset}}, 0);
  const Tensor spaced = part.at({{sliced, offset / stride}}, 0);
  const Tensor inside = offset >= 0 && along.index() <= last;
  // The usual step of 1 reads whole vectors.
  const Tensor value = select(stride == 1, select(inside, shifted, around),
                              select(inside && offset % stride == 0, spaced, around));
  const Tensor g = op.cotangent(op.output("out", {whole}, value));
  op.gradient(part, g.at({{along, first + sliced.index() * stride}}));
}

/// Declares (dim, index) and the output.
void define_selection(Op& op, const Axis& whole, Input& part, const Tensor& around) {
  const Axis along = whole.pick(op.integer("dim"));
  const Scalar index = op.integer("index").examples({0, 1, 3, -1, -2});
  op.require_in_range(index >= -along.size() && index < along.size(), "index",
                      "{} is outside a dimension of size {}", {index, along.size()});
  part.set_shape({whole.rest()});
  const Scalar position = select(index < 0, index + along.size(), index);
  const Output out = op.output("out", {whole}, select(along.index() == position, part, around));
  op.gradient(part, op.cotangent(out).at({{along, position}}));
}

}  // namespace

HG_OP(slice_backward) {
  op.takes(Also::IntegersAndBool);
  Input g = op.input("grad_output", {}).broadcasts();
  define_slice(op, sized_run(op, "input_sizes", 1), g, 0);
}

HG_OP(select_backward) {
  op.takes(Also::IntegersAndBool);
  Input g = op.input("grad_output", {}).broadcasts();
  define_selection(op, sized_run(op, "input_sizes", 1), g, 0);
}

HG_OP(slice_scatter) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S", 1);
  const Tensor x = op.input("self", {s});
  Input src = op.input("src", {}).converts();
  define_slice(op, s, src, x);
}

HG_OP(select_scatter) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S", 1);
  const Tensor x = op.input("self", {s});
  Input src = op.input("src", {}).converts();
  define_selection(op, s, src, x);
}
