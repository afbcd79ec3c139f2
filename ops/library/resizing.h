// The axes and arguments that the ops which resize images share.
#pragma once

#include "images.h"

namespace halograd::dsl {

/// One direction of an image, before and after it is resized.
struct Side {
  Axis pixel, position;
};

struct Resizing {
  Resizing(Op& op, int rank, int min_batch_rank = 1)
      : dims(rank),
        n(op.axes("N", min_batch_rank, 1)),
        c(op.axis("C")),
        pixels(image_axes(op, dims, "")),
        positions(image_axes(op, dims, "O")) {}

  [[nodiscard]] Shape image() const { return behind({n, c}, pixels); }
  [[nodiscard]] Shape result() const { return behind({n, c}, positions); }
  [[nodiscard]] Side side(int dim) const { return {pixels[dim], positions[dim]}; }

  /// Of lists for two dimensions, whose `others` come first: those for this many.
  [[nodiscard]] std::vector<std::vector<double>> fitted(std::vector<std::vector<double>> lists,
                                                        int others = 0) const {
    for (std::vector<double>& list : lists) {
      if (dims == 1) list.erase(list.begin() + others);
      if (dims == 3) list.insert(list.begin() + others, 3);
    }
    return lists;
  }

  Integers declare_output_size(Op& op, int least) const {
    const Integers sizes =
        op.integers("output_size").examples(fitted({{4, 8}, {3, 5}, {1, 6}, {12, 2}, {10, 35}}));
    op.require(sizes.length() == dims, "output_size", "takes {} numbers, not {}",
               {dims, sizes.length()});
    for (int dim = 0; dim < dims; ++dim) {
      op.require(sizes[dim] >= least, "output_size", "must be at least {}, not {}",
                 {least, sizes[dim]});
      positions[dim].set_size(sizes[dim]);
    }
    return sizes;
  }

  int dims;
  Axis n, c;
  Axes pixels, positions;
};

}  // namespace halograd::dsl
