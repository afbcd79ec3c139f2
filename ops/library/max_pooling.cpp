#include "pooling.h"

using namespace halograd::dsl;

namespace {

/// The row-major position of each tap, from its position along each side.
template <class Along>
Tensor flat(const Pool& pool, Along along) {
  Tensor position = along(pool.slides[0]);
  for (int dim = 1; dim < pool.dims; ++dim)
    position = position * pool.slides[dim].pixel.size() + along(pool.slides[dim]);
  return position;
}

/// The value in each window of `x` at the flat position `indices`.
Tensor take(const Pool& pool, const PoolAxes& axes, const Tensor& x, const Tensor& indices) {
  return sum(select(flat(pool, std::mem_fn(&Sliding::covered)) == indices, pool.patches(x, 0), 0),
             axes.taps);
}

/// A window of minus infinity keeps its first tap, so one in the padding names the first pixel.
Tensor first_inside(const Sliding& along) {
  return select(along.covered() < 0, along.covered() % along.dilation, along.covered());
}

Operand call_backward(const Pool& pool, const PoolAxes& axes, const Tensor& g, const Tensor& x,
                      const Tensor& indices) {
  return call(axes.name("max_pool", "_with_indices_backward"), pool.around({g, x}, {indices}));
}

void define_forward(Op& op, int dims) {
  op.aten_strides(Strides::Image);
  op.takes(Also::Integers);
  const PoolAxes axes(op, dims);
  const Input x = op.input("self", axes.image());
  const Pool pool(op, axes, true);

  const Tensor patches = pool.patches(x, -kInfinity);
  const Tensor indices = at_max(patches, flat(pool, first_inside), axes.taps);
  const Tensor y =
      with_tangent(at_max(patches, patches, axes.taps), take(pool, axes, d(x), indices));
  const Tensor g = op.cotangent(op.output("out", axes.result(), y).layout_like(x));
  op.output("indices", axes.result(), indices).layout_like(x);
  op.composite_gradient(x, call_backward(pool, axes, g, x, indices));
}

void define_backward(Op& op, int dims) {
  op.aten_strides(Strides::Image);
  const PoolAxes axes(op, dims);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const Pool pool(op, axes, true);
  const Tensor indices = op.indices("indices", axes.result()).indexes(size(axes.pixels));

  const Tensor for_x = op.cotangent(
      op.output("grad_input", axes.image(), pullback(take(pool, axes, x, indices), g, x)));
  op.gradient(g, take(pool, axes, for_x, indices));
  op.composite_gradient(g, call(axes.name("_max_pool", "_take"), pool.around({for_x}, {indices})));
}

/// Not an ATen op: max pooling with the winners given, which is its backward's own backward.
void define_take(Op& op, int dims) {
  const PoolAxes axes(op, dims);
  const Input x = op.input("self", axes.image());
  const Pool pool(op, axes, true);
  const Tensor indices = op.indices("indices", axes.result()).indexes(size(axes.pixels));

  const Tensor g =
      op.cotangent(op.output("out", axes.result(), take(pool, axes, x, indices)).layout_like(x));
  op.composite_gradient(x, call_backward(pool, axes, g, x, indices));
}

}  // namespace

HG_OP(max_pool2d_with_indices) { define_forward(op, 2); }
HG_OP(max_pool3d_with_indices) { define_forward(op, 3); }
HG_OP(max_pool2d_with_indices_backward) { define_backward(op, 2); }
HG_OP(max_pool3d_with_indices_backward) { define_backward(op, 3); }
HG_OP(_max_pool2d_take) { define_take(op, 2); }
HG_OP(_max_pool3d_take) { define_take(op, 3); }
