// The geometry that convolution and pooling share.
#pragma once

#include "images.h"

namespace halograd::dsl {

/// Windows that slide along one axis of an image.
struct Sliding {
  /// Fixes the number of windows. With `ceil_mode` a last one may overhang, if it starts in the
  /// image or in the padding before it.
  void count(Op& op, const std::string& image, const Scalar& ceil_mode = false) const {
    const Scalar span = checked_span(op);
    const Scalar slack = pixel.size() + 2 * padding - span + select(ceil_mode, stride - 1, 0);
    op.require(slack >= 0, image, "has the padded extent {}, less than the window's {}",
               {pixel.size() + 2 * padding, span});
    const Scalar last = slack / stride;
    position.set_size(select(ceil_mode && last * stride >= pixel.size() + padding, last, last + 1));
  }

  /// The other way round: fixes the number of pixels, with `extra` past the last window.
  void cover(Op& op, const Scalar& extra) const {
    const Scalar pixels = (position.size() - 1) * stride + checked_span(op) - 2 * padding + extra;
    op.require(extra >= 0 && extra < maximum(stride, dilation), "output_padding",
               "must be from 0 to below the stride or the dilation, not {}", {extra});
    op.require(pixels > 0, "input", "would give an output of the extent {}", {pixels});
    pixel.set_size(pixels);
  }

  Scalar checked_span(Op& op) const {
    op.require(stride > 0, "stride", "must be positive, not {}", {stride});
    op.require(dilation > 0, "dilation", "must be positive, not {}", {dilation});
    op.require(padding >= 0, "padding", "must not be negative, as {} is", {padding});
    return dilation * (tap.size() - 1) + 1;
  }

  /// The pixel under each tap of each window.
  [[nodiscard]] Tensor covered() const { return window(position, tap, stride, padding, dilation); }
  [[nodiscard]] Index index() const { return {pixel, covered()}; }

  Axis pixel, tap, position;
  Scalar stride, padding, dilation;
};

}  // namespace halograd::dsl
