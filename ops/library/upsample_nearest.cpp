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

struct Nearest {
  Nearest(Op& op, const Resizing& axes)
      : attributes(declare_scales(op, axes)), positions(axes.positions) {
    for (int dim = 0; dim < axes.dims; ++dim)
      pixels.push_back(nearest_pixel(op, attributes[dim], axes.side(dim)));
  }

  [[nodiscard]] Tensor resize(const Tensor& x) const { return x.at(pixels); }
  [[nodiscard]] Tensor spread(const Tensor& g) const { return scatter_sum(g, pixels, positions); }

  std::vector<Scalar> attributes;
  Axes positions;
  std::vector<Index> pixels;
};

}  // namespace

HG_OP(upsample_nearest1d) { define_upsampling<Nearest>(op, "upsample_nearest1d", 1); }
HG_OP(upsample_nearest2d) { define_upsampling<Nearest>(op, "upsample_nearest2d", 2); }
HG_OP(upsample_nearest3d) { define_upsampling<Nearest>(op, "upsample_nearest3d", 3); }

HG_OP(upsample_nearest1d_backward) {
  define_upsampling_backward<Nearest>(op, "upsample_nearest1d", 1);
}
HG_OP(upsample_nearest2d_backward) {
  define_upsampling_backward<Nearest>(op, "upsample_nearest2d", 2);
}
HG_OP(upsample_nearest3d_backward) {
  define_upsampling_backward<Nearest>(op, "upsample_nearest3d", 3);
}
