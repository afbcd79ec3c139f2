// What random programs have found, cut down.
#include "halograd/dsl.h"

using namespace halograd::dsl;

// Halide took a dropped check of bounds to mean that there are 64 columns or more.
HG_OP(sums_and_their_mean) {
  const Axis rows = op.axis("N"), columns = op.axis("C");
  const Tensor given = op.input("self", {rows, columns});
  const Tensor x = given * op.real("scale", 1);
  const Tensor sums = sum(x, {rows});
  const Tensor center = moments(sums + x, {columns, rows}).mean;
  op.output("square", {}, center * center);
  op.output("sums", {columns}, abs(sums + 0.25));
}

// With no windows, the gradient read from a temporary of no bytes, and that of `shift` was NaN.
HG_OP(least_window_variance) {
  const Axis length = op.axis("L"), tap = op.axis("T", 3);
  const Tensor x = op.input("self", {length});
  const Axis position = op.axis("P", maximum(length.size() - 2, 0));
  const Tensor variance =
      moments(x.at({{length, window(position, tap, 1, 0, 1)}}, 0), {tap}).variance;
  op.output("out", {}, sigmoid(min(variance + op.input("shift", {}), {position})));
}

// With no columns, the fill's read met a stage that Halide had given no bytes.
HG_OP(stretched_minima) {
  const Axis rows = op.axis("N"), lanes = op.axis("L"), columns = op.axis("C");
  const Tensor x = op.input("self", {columns, rows, lanes});
  const Axis twice = op.axis("T", 2 * columns.size() + 1), flipped = op.axis("F", twice.size());
  const Tensor stretched = sigmoid(min(x, {rows})).at({{columns, twice.index() / 2}}, 0.5);
  op.output("out", {lanes, flipped}, stretched.at({{twice, twice.size() - 1 - flipped.index()}}));
}
