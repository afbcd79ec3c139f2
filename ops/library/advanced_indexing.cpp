// x[i, :, j], as a value and as the target of an assignment.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

struct Subscript {
  Input x;
  Axis points;  ///< What the indices broadcast to.
  Index index;  ///< Counts through the indexed dimensions in row-major order.
  Shape shape;  ///< Of x[...].
};

/// Declares (self, indices0, indices1, ...).
Subscript subscript(Op& op) {
  constexpr int kMostIndices = 8;
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S"), points = op.axes("I");
  const Input x = op.input("self", {s});
  std::vector<Input> indices;
  Scalar any_given = false;
  for (int dim = 0; dim < kMostIndices; ++dim) {
    const std::string name = "indices" + std::to_string(dim);
    indices.push_back(op.indices(name, {points}).or_else(0).broadcasts().may_be_int32());
    any_given = any_given || indices.back().given();
  }
  op.require(any_given, "indices0", "is needed, or else one of the indices after it");
  const Axis indexed = s.pick(indices);

  Tensor position = 0;
  for (int dim = 0; dim < kMostIndices; ++dim) {
    const Scalar extent = select(indices[dim].given(), s.size(dim), 1);
    position = position * extent + op.wrapped(indices[dim].indexes(extent), extent);
  }
  return {x, points, {indexed, position}, {s.with(points)}};
}

}  // namespace

HG_OP(index) {
  op.aten_strides(Strides::Indexed);
  op.serves("_unsafe_index.Tensor");
  const Subscript in = subscript(op);
  op.output("out", in.shape, in.x.at({in.index}));
}

HG_OP(index_put) {
  op.aten_strides(Strides::LikeFirst);
  op.serves("_index_put_impl");
  op.serves("_unsafe_index_put");
  const Subscript in = subscript(op);
  const Tensor values = op.input("values", in.shape).broadcasts();
  if (op.variant("accumulate", false)) {
    op.output("out", in.x + scatter_sum(values, {in.index}, {in.points}));
  } else {
    op.output("out", scatter_over(in.x, values, {in.index}, {in.points}));
  }
}
