#include "resizing.h"

using namespace halograd::dsl;

namespace {

/// The pixels that each position overlaps along one side.
struct Cells {
  Cells(Op& op, const Side& side) : Cells(op, side, side.pixel.size(), side.position.size()) {}
  Cells(Op& op, const Side& side, const Scalar& pixels, const Scalar& positions)
      : tap(op.resized(side.pixel, (pixels - 1) / positions + 2)),
        first(side.position.index() * pixels / positions),
        count(((side.position.index() + 1) * pixels - 1) / positions + 1 - first),
        covered{side.pixel, select(tap.index() < count, first + tap.index(), -1)} {
    op.require(pixels > 0, "self", "must have a positive height and width");
    op.supports(pixels * positions < 0x1p31, "self", "is too large to pool from {} pixels to {}",
                {pixels, positions});
  }

  Axis tap;
  Tensor first, count;
  Index covered;
};

class AdaptivePool {
 public:
  AdaptivePool(Op& op, const Resizing& axes) : rows_(op, axes.rows), columns_(op, axes.columns) {}

  [[nodiscard]] Tensor average(const Tensor& x) const {
    return sum(x.at({rows_.covered, columns_.covered}, 0), {rows_.tap, columns_.tap}) /
           (to_real(rows_.count) * columns_.count);
  }

 private:
  Cells rows_, columns_;
};

}  // namespace

HG_OP(_adaptive_avg_pool2d) {
  op.aten_strides(Strides::Image);
  const Resizing axes(op, 0);
  const Input x = op.input("self", axes.image());
  axes.declare_output_size(op, 0);
  op.output("out", axes.result(), AdaptivePool(op, axes).average(x)).layout_like(x);
}

HG_OP(_adaptive_avg_pool2d_backward) {
  op.aten_strides(Strides::Image);
  const Resizing axes(op, 0);
  const Input g = op.input("grad_output", axes.result());
  const Tensor x = op.input("self", axes.image());
  const AdaptivePool pool(op, axes);
  const Output gradient = op.output("grad_input", axes.image(), pullback(pool.average(x), g, x));
  op.gradient(g, pool.average(op.cotangent(gradient)));
}
