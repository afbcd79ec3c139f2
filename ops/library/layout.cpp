// Ops that move elements without computing on them.
#include "halograd/dsl.h"

using namespace halograd::dsl;

HG_OP(constant_pad_nd) {
  op.aten_strides(Strides::Padded);
  constexpr int kMostPadded = 8;
  op.takes(Also::IntegersAndBool);
  const Axis batch = op.axes("B");
  Axes last;  // The last dimension comes first, as in `pad`.
  Shape shape{batch};
  for (int dim = 0; dim < kMostPadded; ++dim) {
    last.push_back(op.axes("D" + std::to_string(dim), 0, 1));
    shape.insert(shape.begin() + 1, last.back());
  }
  const Input x = op.input("self", shape);
  const Integers pad =
      op.integers("pad").examples({{}, {1, 2}, {9, 0}, {0, -1, 2, 1}, {-1, 2, 0, 0, 1, 1}});
  const Scalar given = op.real("value", 0).truncates();
  const Scalar value = select(op.is_bool(), given != 0, given);
  op.require(pad.length() % 2 == 0, "pad", "needs two numbers a dimension, but has {}",
             {pad.length()});
  op.supports(pad.length() <= 2 * kMostPadded, "pad", "may cover 8 dimensions at most");

  Shape padded{batch};
  std::vector<Index> shifted;
  std::vector<Scalar> undo;
  for (int dim = 0; dim < kMostPadded; ++dim) {
    const Scalar before = pad[2 * dim], after = pad[2 * dim + 1];
    op.require(pad.length() <= 2 * dim || last[dim].rank() == 1, "pad",
               "covers more dimensions than self has");
    op.require(last[dim].size() + minimum(before, 0) + minimum(after, 0) >= 0, "pad",
               "cuts more than the {} elements of dimension {}", {last[dim].size(), -1 - dim});
    const Axis result = op.resized(last[dim], last[dim].size() + before + after);
    padded.insert(padded.begin() + 1, result);
    shifted.push_back({last[dim], result.index() - before});
    undo.insert(undo.end(), {-before, -after});
  }
  const Tensor g = op.cotangent(op.output("out", padded, x.at(shifted, value)).layout_like(x));
  op.composite_gradient(x, call("constant_pad_nd", {g, Operand::list(undo, pad.length())}));
}

HG_OP(cat) {
  op.aten_strides(Strides::Image);
  op.takes(Also::IntegersAndBool);
  op.promotes();
  const Axis s = op.axes("S", 1);
  const Tensor x = op.input("tensors", {s});
  op.for_each_entry();
  const Axis along = s.pick(op.integer("dim", 0));
  op.output("out", x).joined_along(along);
}

HG_OP(stack) {
  op.aten_strides(Strides::Stacked);
  op.takes(Also::IntegersAndBool);
  op.promotes();
  const Axis s = op.axes("S");
  const Tensor x = op.input("tensors", {s});
  op.for_each_entry();
  const Axis along = s.insert(op.integer("dim", 0));
  op.output("out", {s}, x).joined_along(along);
}

// Reversing several dimensions is reversing their elements in row-major order.
HG_OP(flip) {
  op.aten_strides(Strides::LikeFirst);
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S");
  const Tensor x = op.input("self", {s});
  const Axis flipped = s.pick(op.integers("dims"));
  op.output("out", x.at({{flipped, (flipped.size() - 1) - flipped.index()}}));
}

HG_OP(repeat) {
  op.takes(Also::IntegersAndBool);
  const Axis s = op.axes("S"), copies = op.axes("R");
  const Tensor x = op.input("self", {s});
  copies.set_sizes(op.integers("repeats"));
  op.require(copies.rank() >= s.rank(), "repeats", "has {} numbers, but self has {} dimensions",
             {copies.rank(), s.rank()});
  op.output("out", {copies * s}, x);
}
