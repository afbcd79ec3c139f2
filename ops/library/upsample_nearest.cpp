#include "upsampling.h"

using namespace halograd::dsl;

namespace {

/// Rounds to the 24 bits of an f32 by Veltkamp's splitting, unless the kernel computes in f32.
Tensor as_f32(Op& op, const Tensor& x) {
  const Tensor shifted = x * select(op.epsilon() < 1e-10, 0x1p29 + 1, 1);
  return shifted - (shifted - x);
}

/// ATen picks pixels by f32 arithmetic for every dtype, and its rounding shows: from 26 pixels to
/// 22, position 11 takes pixel 12 and not 13.
Index nearest_pixel(Op& op, const Scalar& scale, const Side& side) {
  const Scalar pixels = side.pixel.size(), positions = side.position.size();
  const Scalar given = as_f32(op, spacing(scale, side));
  const Scalar step = select(positions == pixels, 1, select(positions == 2 * pixels, 0.5, given));
  const Tensor place = as_f32(op, side.position.index() * step);
  return {side.pixel, to_integer(floor(minimum(place, pixels - 1)))};
}

class Nearest {
 public:
  static constexpr const char* kName = "upsample_nearest2d";

  Nearest(Op& op, const Resizing& axes)
      : scales_h_(declare_scale(op, "scales_h")),
        scales_w_(declare_scale(op, "scales_w")),
        positions_{axes.rows.position, axes.columns.position},
        pixels_{nearest_pixel(op, scales_h_, axes.rows),
                nearest_pixel(op, scales_w_, axes.columns)} {}

  [[nodiscard]] std::vector<Operand> attributes() const { return {scales_h_, scales_w_}; }
  [[nodiscard]] Tensor resize(const Tensor& x) const { return x.at(pixels_); }
  [[nodiscard]] Tensor spread(const Tensor& g) const { return scatter_sum(g, pixels_, positions_); }

 private:
  Scalar scales_h_, scales_w_;
  Axes positions_;
  std::vector<Index> pixels_;
};

}  // namespace

HG_OP(upsample_nearest2d) {
  op.aten_strides(Strides::Image);
  define_upsampling<Nearest>(op);
}

HG_OP(upsample_nearest2d_backward) {
  op.aten_strides(Strides::Image);
  define_upsampling_backward<Nearest>(op);
}
