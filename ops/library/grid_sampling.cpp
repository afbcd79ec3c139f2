#include "interpolation.h"

using namespace halograd::dsl;

namespace {

class Sampler {
 public:
  explicit Sampler(Op& op)
      : op_(op),
        n_(op.axis("N")),
        c_(op.axis("C")),
        h_(op.axis("H")),
        w_(op.axis("W")),
        oh_(op.axis("OH")),
        ow_(op.axis("OW")),
        xy_(op.axis("XY", 2)) {
    op.composite_derivatives();
  }

  [[nodiscard]] Shape image() const { return {n_, c_, h_, w_}; }
  [[nodiscard]] Shape grid() const { return {n_, oh_, ow_, xy_}; }
  [[nodiscard]] Shape result() const { return {n_, c_, oh_, ow_}; }

  /// Declares the attributes.
  Tensor sample(const Tensor& x, const Tensor& grid) {
    mode_ = op_.choice("interpolation_mode", 3);
    padding_ = op_.integer("padding_mode").examples({0, 1, 2});
    aligns_ = op_.flag("align_corners");
    op_.require(padding_ >= 0 && padding_ <= 2, "padding_mode", "must be from 0 to 2, not {}",
                {padding_});
    op_.require(size({h_, w_}) > 0, "input", "has no pixels");
    const Taps across = taps(grid.at({{xy_, 0}}), w_), down = taps(grid.at({{xy_, 1}}), h_);
    if (mode_ == kNearest) return x.at({{h_, down.pixels[0]}, {w_, across.pixels[0]}}, 0);
    const int count = static_cast<int>(across.pixels.size());
    const Axis row = op_.axis("KH", count), column = op_.axis("KW", count);
    const Tensor near =
        x.at({{h_, listed(row, down.pixels)}, {w_, listed(column, across.pixels)}}, 0);
    return sum(near * (listed(row, down.weights) * listed(column, across.weights)), {row, column});
  }

 private:
  static constexpr int kNearest = 1, kBicubic = 2;
  static constexpr int kZeros = 0, kReflection = 2;

  struct Taps {
    std::vector<Tensor> pixels, weights;
  };

  /// Brings a place into the image, unless that has zeros around it.
  [[nodiscard]] Tensor padded(const Tensor& place, const Axis& side) const {
    const Scalar last = to_real(side.size() - 1), margin = select(aligns_, 0, 0.5);
    const Scalar period = maximum(2 * last + 4 * margin, 1);
    const Tensor far = abs(place + margin), rest = far - floor(far / period) * period;
    const Tensor moved = select(padding_ == kReflection,
                                select(2 * rest > period, period - rest, rest) - margin, place);
    return select(padding_ == kZeros, place,
                  select(moved > 0, select(moved < last, moved, last), 0));
  }

  [[nodiscard]] Taps taps(const Tensor& normalized, const Axis& side) const {
    const Tensor free = (normalized + 1) * (select(aligns_, side.size() - 1, side.size()) * 0.5) -
                        select(aligns_, 0, 0.5);
    const Tensor place = mode_ == kBicubic ? free : padded(free, side);
    if (mode_ == kNearest) return {{to_integer(round(place))}, {}};
    const Tensor lower = floor(place);
    if (mode_ != kBicubic)
      return {{to_integer(lower), to_integer(lower) + 1}, linear_weights(place - lower)};
    Taps found{{}, cubic_weights(place - lower)};
    for (const int offset : {-1, 0, 1, 2})
      found.pixels.push_back(to_integer(round(padded(lower + offset, side))));
    return found;
  }

  Op& op_;
  Axis n_, c_, h_, w_, oh_, ow_, xy_;
  int mode_ = 0;
  Scalar padding_ = 0, aligns_ = false;
};

}  // namespace

HG_OP(grid_sampler_2d) {
  Sampler sampler(op);
  const Tensor x = op.input("input", sampler.image());
  const Tensor grid = op.input("grid", sampler.grid()).domain(-1.25, 1.25);
  op.output("out", sampler.result(), sampler.sample(x, grid));
}

HG_OP(grid_sampler_2d_backward) {
  Sampler sampler(op);
  const Tensor g = op.input("grad_output", sampler.result());
  const Tensor x = op.input("input", sampler.image());
  const Tensor grid = op.input("grid", sampler.grid()).domain(-1.25, 1.25);
  const Tensor y = sampler.sample(x, grid);
  const Integers mask = op.output_mask("output_mask", 2);
  op.output("grad_input", sampler.image(), pullback(y, g, x)).only_if(mask[0]);
  op.output("grad_grid", sampler.grid(), pullback(y, g, grid));
}
