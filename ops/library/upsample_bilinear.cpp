#include "upsampling.h"

using namespace halograd::dsl;

namespace {

/// Where each position lies, in pixels.
Tensor places(const Scalar& scale, const Side& side, const Scalar& align_corners) {
  const Scalar pixels = side.pixel.size(), positions = side.position.size();
  const Scalar between_corners = to_real(pixels - 1) / maximum(positions - 1, 1);
  const Scalar given = select(align_corners, between_corners, spacing(scale, side));
  const Scalar step = select(positions == pixels, 1, given);
  const Scalar center = select(align_corners, 0, 0.5);
  return minimum(maximum(step * (side.position.index() + center) - center, 0), pixels - 1);
}

/// Linear interpolation along one side.
class Linear {
 public:
  Linear(Op& op, const Side& side, const Tensor& place)
      : side_(side),
        neighbor_(op.resized(side.pixel, 2)),
        lower_(to_integer(floor(place))),
        upper_(minimum(lower_ + 1, side.pixel.size() - 1)),
        weight_(place - lower_) {}

  [[nodiscard]] Tensor resize(const Tensor& x) const {
    return (1 - weight_) * x.at({{side_.pixel, lower_}}) + weight_ * x.at({{side_.pixel, upper_}});
  }

  [[nodiscard]] Tensor spread(const Tensor& g) const {
    const Tensor is_lower = neighbor_.index() == 0;
    return scatter_sum(select(is_lower, 1 - weight_, weight_) * g,
                       {{side_.pixel, select(is_lower, lower_, upper_)}},
                       {side_.position, neighbor_});
  }

 private:
  Side side_;
  Axis neighbor_;
  Tensor lower_, upper_, weight_;
};

class Bilinear {
 public:
  static constexpr const char* kName = "upsample_bilinear2d";

  Bilinear(Op& op, const Resizing& axes)
      : align_corners_(op.flag("align_corners")),
        scales_h_(declare_scale(op, "scales_h")),
        scales_w_(declare_scale(op, "scales_w")),
        rows_(op, axes.rows, places(scales_h_, axes.rows, align_corners_)),
        columns_(op, axes.columns, places(scales_w_, axes.columns, align_corners_)) {}

  [[nodiscard]] std::vector<Operand> attributes() const {
    return {align_corners_, scales_h_, scales_w_};
  }
  [[nodiscard]] Tensor resize(const Tensor& x) const { return rows_.resize(columns_.resize(x)); }
  /// Rows go first, as whole vectors, which leaves less to scatter along them.
  [[nodiscard]] Tensor spread(const Tensor& g) const { return columns_.spread(rows_.spread(g)); }

 private:
  Scalar align_corners_, scales_h_, scales_w_;
  Linear rows_, columns_;
};

}  // namespace

HG_OP(upsample_bilinear2d) {
  op.aten_strides(Strides::Image);
  define_upsampling<Bilinear>(op);
}

HG_OP(upsample_bilinear2d_backward) {
  op.aten_strides(Strides::Image);
  define_upsampling_backward<Bilinear>(op);
}
