#include "interpolation.h"
#include "upsampling.h"

using namespace halograd::dsl;

namespace {

/// Interpolation along one side.
class Blend {
 public:
  Blend(Op& op, const Side& side, const Scalar& scale, const Scalar& align_corners, bool is_cubic)
      : side_(side), neighbor_(op.resized(side.pixel, is_cubic ? 4 : 2)) {
    const Scalar last = side.pixel.size() - 1, positions = side.position.size();
    const Scalar given =
        select(align_corners, to_real(last) / maximum(positions - 1, 1), spacing(scale, side));
    const Scalar step = select(positions == last + 1, 1, given);
    const Scalar center = select(align_corners, 0, 0.5);
    const Tensor free = step * (side.position.index() + center) - center;
    const Tensor place = is_cubic ? free : minimum(maximum(free, 0), last);
    const Tensor lower = minimum(to_integer(floor(place)), last);
    weights_ = is_cubic ? cubic_weights(minimum(place - lower, 1)) : linear_weights(place - lower);
    for (int tap = 0; tap < std::ssize(weights_); ++tap)
      pixels_.push_back(minimum(maximum(lower + (is_cubic ? tap - 1 : tap), 0), last));
  }

  [[nodiscard]] Tensor resize(const Tensor& x) const {
    const auto term = [&](size_t tap) {
      return weights_[tap] * x.at({{side_.pixel, pixels_[tap]}});
    };
    Tensor total = term(0);
    for (size_t tap = 1; tap < weights_.size(); ++tap) total = total + term(tap);
    return total;
  }

  [[nodiscard]] Tensor spread(const Tensor& g) const {
    return scatter_sum(listed(neighbor_, weights_) * g, {{side_.pixel, listed(neighbor_, pixels_)}},
                       {side_.position, neighbor_});
  }

 private:
  Side side_;
  Axis neighbor_;
  std::vector<Tensor> weights_, pixels_;
};

template <bool IsCubic>
struct Smooth {
  Smooth(Op& op, const Resizing& axes) : attributes{op.flag("align_corners")} {
    for (const Scalar& scale : declare_scales(op, axes)) {
      sides.emplace_back(op, axes.side(static_cast<int>(sides.size())), scale, attributes[0],
                         IsCubic);
      attributes.push_back(scale);
    }
  }

  [[nodiscard]] Tensor resize(Tensor x) const {
    for (size_t dim = sides.size(); dim-- > 0;) x = sides[dim].resize(x);
    return x;
  }
  /// Outer sides go first, as whole vectors, which leaves less to scatter along the rows.
  [[nodiscard]] Tensor spread(Tensor g) const {
    for (const Blend& side : sides) g = side.spread(g);
    return g;
  }

  std::vector<Scalar> attributes;
  std::vector<Blend> sides;
};
using Linear = Smooth<false>;
using Cubic = Smooth<true>;

}  // namespace

HG_OP(upsample_linear1d) { define_upsampling<Linear>(op, "upsample_linear1d", 1); }
HG_OP(upsample_bilinear2d) { define_upsampling<Linear>(op, "upsample_bilinear2d", 2); }
HG_OP(upsample_trilinear3d) { define_upsampling<Linear>(op, "upsample_trilinear3d", 3); }
HG_OP(upsample_bicubic2d) { define_upsampling<Cubic>(op, "upsample_bicubic2d", 2); }

HG_OP(upsample_linear1d_backward) {
  define_upsampling_backward<Linear>(op, "upsample_linear1d", 1);
}
HG_OP(upsample_bilinear2d_backward) {
  define_upsampling_backward<Linear>(op, "upsample_bilinear2d", 2);
}
HG_OP(upsample_trilinear3d_backward) {
  define_upsampling_backward<Linear>(op, "upsample_trilinear3d", 3);
}
HG_OP(upsample_bicubic2d_backward) {
  define_upsampling_backward<Cubic>(op, "upsample_bicubic2d", 2);
}
