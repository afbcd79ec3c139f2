#include "pooling.h"

using namespace halograd::dsl;

namespace {

/// The value in each window of `x` at the flat position `indices`.
Tensor take(const Pool& pool, const PoolAxes& axes, const Tensor& x, const Tensor& indices) {
  const Tensor flat = pool.rows.covered() * axes.w.size() + pool.columns.covered();
  return sum(select(flat == indices, pool.patches(x, 0), 0), axes.taps());
}

/// A window of minus infinity keeps its first tap, so one in the padding names the first pixel.
Tensor first_inside(const Sliding& along) {
  return select(along.covered() < 0, along.covered() % along.dilation, along.covered());
}

}  // namespace

HG_OP(max_pool2d_with_indices) {
  op.aten_strides(Strides::Image);
  op.takes(Also::Integers);
  const PoolAxes axes(op);
  const Input x = op.input("self", axes.image());
  const Pool pool(op, axes, true);

  const Tensor patches = pool.patches(x, -kInfinity);
  const Tensor flat = first_inside(pool.rows) * axes.w.size() + first_inside(pool.columns);
  const Tensor indices = at_max(patches, flat, axes.taps());
  const Tensor y =
      with_tangent(at_max(patches, patches, axes.taps()), take(pool, axes, d(x), indices));
  const Tensor g = op.cotangent(op.output("out", axes.result(), y).layout_like(x));
  op.output("indices", axes.result(), indices).layout_like(x);
  op.composite_gradient(x,
                        call("max_pool2d_with_indices_backward", pool.around({g, x}, {indices})));
}

HG_OP(max_pool2d_with_indices_backward) {
  op.aten_strides(Strides::Image);
  const PoolAxes axes(op);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const Pool pool(op, axes, true);
  const Tensor indices = op.indices("indices", axes.result()).indexes(size({axes.h, axes.w}));

  const Output gradient =
      op.output("grad_input", axes.image(), pullback(take(pool, axes, x, indices), g, x));
  op.gradient(g, take(pool, axes, op.cotangent(gradient), indices));
  op.composite_gradient(g,
                        call("_max_pool2d_take", pool.around({op.cotangent(gradient)}, {indices})));
}

// Not an ATen op: max pooling with the winners given, which is its backward's own backward.
HG_OP(_max_pool2d_take) {
  const PoolAxes axes(op);
  const Input x = op.input("self", axes.image());
  const Pool pool(op, axes, true);
  const Tensor indices = op.indices("indices", axes.result()).indexes(size({axes.h, axes.w}));

  const Tensor g =
      op.cotangent(op.output("out", axes.result(), take(pool, axes, x, indices)).layout_like(x));
  op.composite_gradient(x,
                        call("max_pool2d_with_indices_backward", pool.around({g, x}, {indices})));
}
