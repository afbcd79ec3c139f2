// The windows of an image as the columns of a matrix, and back.
#include "windows.h"

using namespace halograd::dsl;

namespace {

struct Unfolding {
  explicit Unfolding(Op& op)
      : n(op.axes("N", 0, 1)),
        c(op.axis("C")),
        pixels(image_axes(op, 2, "")),
        taps(image_axes(op, 2, "K")),
        positions(image_axes(op, 2, "O")) {}

  [[nodiscard]] Shape image() const { return behind({n, c}, pixels); }
  [[nodiscard]] Shape columns() const {
    return {n, c * taps[0] * taps[1], positions[0] * positions[1]};
  }

  /// Declares the attributes from `kernel_size` on.
  std::vector<Index> declare(Op& op) const {
    const Integers kernel_size = op.pair("kernel_size").examples({{2, 2}, {3, 1}, {1, 1}});
    const Integers dilation = op.pair("dilation").examples({{1, 1}, {1, 2}});
    const Integers padding = op.pair("padding").examples({{0, 0}, {1, 2}});
    const Integers stride = op.pair("stride").examples({{1, 1}, {2, 3}});
    op.require(c.size() * size(pixels) > 0, "self", "may be empty along its batch only");
    std::vector<Index> covered;
    for (const int dim : {0, 1}) {
      op.require(kernel_size[dim] > 0, "kernel_size", "must be positive, not {}",
                 {kernel_size[dim]});
      taps[dim].set_size(kernel_size[dim]);
      const Sliding along{pixels[dim], taps[dim],    positions[dim],
                          stride[dim], padding[dim], dilation[dim]};
      along.count(op, "self");
      covered.push_back(along.index());
    }
    return covered;
  }

  Axis n, c;
  Axes pixels, taps, positions;
};

}  // namespace

HG_OP(im2col) {
  const Unfolding axes(op);
  const Tensor x = op.input("self", axes.image());
  op.output("out", axes.columns(), x.at(axes.declare(op), 0));
}

HG_OP(col2im) {
  const Unfolding axes(op);
  const Tensor columns = op.input("self", axes.columns());
  const Integers sizes = op.pair("output_size").examples({{4, 5}, {3, 19}});
  for (const int dim : {0, 1}) axes.pixels[dim].set_size(sizes[dim]);
  const Tensor image = op.unknown(axes.image());
  op.output("out", axes.image(), pullback(image.at(axes.declare(op), 0), columns, image));
}
