#include "pooling.h"

using namespace halograd::dsl;

namespace {

/// Declares the attributes from `kernel_size` on.
class AveragePool {
 public:
  AveragePool(Op& op, const PoolAxes& axes)
      : axes_(axes),
        pool_(op, axes, false),
        count_include_pad_(op.flag("count_include_pad", true)),
        divisor_override_(op.optional_integer("divisor_override").examples({5, -2})) {
    op.require(!divisor_override_.given() || divisor_override_ != 0, "divisor_override",
               "must not be 0");
  }

  [[nodiscard]] Tensor average(const Tensor& x) const {
    const Tensor divisor = select(divisor_override_.given(), divisor_override_,
                                  counted(pool_.rows) * counted(pool_.columns));
    return sum(pool_.patches(x, 0), axes_.taps()) / divisor;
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

  PoolAxes axes_;
  Pool pool_;
  Attribute count_include_pad_, divisor_override_;
};

}  // namespace

HG_OP(avg_pool2d) {
  op.aten_strides(Strides::Image);
  op.takes(Also::Int64);
  const PoolAxes axes(op);
  const Input x = op.input("self", axes.image());
  const AveragePool pool(op, axes);
  const Tensor g = op.cotangent(op.output("out", axes.result(), pool.average(x)).layout_like(x));
  op.composite_gradient(x, call("avg_pool2d_backward", pool.arguments({g, x})));
}

HG_OP(avg_pool2d_backward) {
  op.aten_strides(Strides::Image);
  const PoolAxes axes(op);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const AveragePool pool(op, axes);
  const Tensor for_x =
      op.cotangent(op.output("grad_input", axes.image(), pullback(pool.average(x), g, x)));
  op.gradient(g, pool.average(for_x));
  op.composite_gradient(g, call("avg_pool2d", pool.arguments({for_x})));
}
