#include "pooling.h"

using namespace halograd::dsl;

namespace {

/// Declares the attributes from `kernel_size` on.
class AveragePool {
 public:
  AveragePool(Op& op, const PoolAxes& axes)
      : taps_(axes.taps),
        pool_(op, axes, false),
        count_include_pad_(op.flag("count_include_pad", true)),
        divisor_override_(op.optional_integer("divisor_override").examples({5, -2})) {
    op.aten_strides(pool_.dims == 2 ? Strides::Image : Strides::RowMajor);
    op.require(!divisor_override_.given() || divisor_override_ != 0, "divisor_override",
               "must not be 0");
    for (const Sliding& along : pool_.slides) {
      if (pool_.dims == 3)
        op.aten_requires(along.pixel.size() >= along.tap.size(), "self",
                         "is smaller than the kernel");
    }
  }

  [[nodiscard]] Tensor average(const Tensor& x) const {
    Tensor count = counted(pool_.slides[0]);
    for (int dim = 1; dim < pool_.dims; ++dim) count = count * counted(pool_.slides[dim]);
    return sum(pool_.patches(x, 0), taps_) /
           select(divisor_override_.given(), divisor_override_, count);
  }

  [[nodiscard]] std::vector<Operand> arguments(const std::vector<Operand>& tensors) const {
    return pool_.around(tensors, {count_include_pad_, divisor_override_});
  }

 private:
  /// Taps that overhang the padding, as in ceil mode, never count.
  [[nodiscard]] Tensor counted(const Sliding& along) const {
    const Tensor begin = along.position.index() * along.stride - along.padding;
    const Scalar margin = select(count_include_pad_, along.padding, 0);
    return minimum(begin + along.tap.size(), along.pixel.size() + margin) - maximum(begin, -margin);
  }

  Axes taps_;
  Pool pool_;
  Attribute count_include_pad_, divisor_override_;
};

void define_forward(Op& op, int dims) {
  op.takes(Also::Int64);
  const PoolAxes axes(op, dims);
  const Input x = op.input("self", axes.image());
  const AveragePool pool(op, axes);
  const Tensor g = op.cotangent(op.output("out", axes.result(), pool.average(x)).layout_like(x));
  op.composite_gradient(x, call(axes.name("avg_pool", "_backward"), pool.arguments({g, x})));
}

void define_backward(Op& op, int dims) {
  const PoolAxes axes(op, dims);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const AveragePool pool(op, axes);
  const Tensor for_x =
      op.cotangent(op.output("grad_input", axes.image(), pullback(pool.average(x), g, x)));
  op.gradient(g, pool.average(for_x));
  op.composite_gradient(g, call(axes.name("avg_pool"), pool.arguments({for_x})));
}

}  // namespace

HG_OP(avg_pool2d) { define_forward(op, 2); }
HG_OP(avg_pool3d) { define_forward(op, 3); }
HG_OP(avg_pool2d_backward) { define_backward(op, 2); }
HG_OP(avg_pool3d_backward) { define_backward(op, 3); }
