// Samples an image at positions that a tensor gives, in pixels. Outside, the edge continues.
#include <halograd/plain.h>

using namespace halograd::dsl;

namespace {

Halide::Func warp(const PlainOperands& in) {
  const Halide::Var x, y, c, n;
  const Halide::Func image = in[0], grid = in[1];
  const auto pixel = [&](const Halide::Expr& column, const Halide::Expr& row) -> Halide::Expr {
    return image(clamp(column, 0, in.extent(0, 0) - 1), clamp(row, 0, in.extent(0, 1) - 1), c, n);
  };
  const Halide::Expr u = grid(0, x, y, n), v = grid(1, x, y, n);
  // A NaN or an infinity has no integer, and each device would make up its own.
  const auto cell = [&](const Halide::Expr& at, int dim) {
    return Halide::cast<int>(select(at > -1, min(floor(at), in.extent(0, dim)), -1));
  };
  const Halide::Expr left = cell(u, 0), top = cell(v, 1);
  const Halide::Expr across = u - floor(u), down = v - floor(v);

  Halide::Func out;
  out(x, y, c, n) =
      (1 - down) * ((1 - across) * pixel(left, top) + across * pixel(left + 1, top)) +
      down * ((1 - across) * pixel(left, top + 1) + across * pixel(left + 1, top + 1));
  return out;
}

}  // namespace

HG_OP(bilinear_warp) {
  const Axis n = op.axis("N"), c = op.axis("C"), h = op.axis("H"), w = op.axis("W");
  const Axis oh = op.axis("OH"), ow = op.axis("OW"), xy = op.axis("XY", 2);
  const Tensor image = op.input("image", {n, c, h, w});
  const Tensor grid = op.input("grid", {n, oh, ow, xy}).domain(-1, 5);
  op.require(size({h, w}) > 0, "image", "has no pixels");
  op.output(
      "out", {n, c, oh, ow},
      plain({n, c, oh, ow}, {image, grid}, warp, {.typical_sizes = {{n, 8}, {c, 3}, {xy, 2}}}));
}
