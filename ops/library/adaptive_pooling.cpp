#include "resizing.h"

using namespace halograd::dsl;

namespace {

/// Each position averages the pixels that it overlaps.
class AdaptivePool {
 public:
  AdaptivePool(Op& op, const Resizing& axes) {
    op.aten_strides(axes.dims == 2 ? Strides::Image : Strides::RowMajor);
    for (int dim = 0; dim < axes.dims; ++dim) {
      const auto [pixel, position] = axes.side(dim);
      const Scalar pixels = pixel.size(), positions = position.size();
      op.require(pixels > 0, "self", "must have a positive height and width");
      op.supports(pixels * positions < 0x1p31, "self", "is too large to pool from {} pixels to {}",
                  {pixels, positions});
      const Tensor tap =
          taps_.emplace_back(op.resized(pixel, (pixels - 1) / positions + 2)).index();
      const Tensor first = position.index() * pixels / positions;
      const Tensor count = ((position.index() + 1) * pixels - 1) / positions + 1 - first;
      covered_.push_back({pixel, select(tap < count, first + tap, -1)});
      count_ = dim == 0 ? to_real(count) : count_ * count;
    }
  }

  [[nodiscard]] Tensor average(const Tensor& x) const {
    return sum(x.at(covered_, 0), taps_) / count_;
  }

 private:
  Axes taps_;
  std::vector<Index> covered_;
  Tensor count_ = 1;
};

void define_forward(Op& op, int dims) {
  const Resizing axes(op, dims, 0);
  const Input x = op.input("self", axes.image());
  axes.declare_output_size(op, 0);
  op.output("out", axes.result(), AdaptivePool(op, axes).average(x)).layout_like(x);
}

void define_backward(Op& op, int dims) {
  const Resizing axes(op, dims, 0);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const AdaptivePool pool(op, axes);
  const Output gradient = op.output("grad_input", axes.image(), pullback(pool.average(x), g, x));
  op.gradient(g, pool.average(op.cotangent(gradient)));
}

}  // namespace

HG_OP(_adaptive_avg_pool2d) { define_forward(op, 2); }
HG_OP(_adaptive_avg_pool3d) { define_forward(op, 3); }
HG_OP(_adaptive_avg_pool2d_backward) { define_backward(op, 2); }
HG_OP(_adaptive_avg_pool3d_backward) { define_backward(op, 3); }
