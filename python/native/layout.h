// The strides that ATen gives to results. Code written for it calls view() on them.
#pragma once

#include "halograd/op.h"

namespace halograd::python {

enum class Layout : uint8_t {
  Own,  ///< What the op's definition says.
  RowMajor,
  ChannelsLast,
  Elementwise,  ///< The order of dimensions on which the inputs agree; the first has priority.
  ElementwiseReversed,  ///< The same, but the last has priority.
  LikeFirst,            ///< As empty_like() of the first input.
  ImageFormat,          ///< Channels-last if an input looks so, and else row-major.
};

inline bool is_elementwise(Layout layout) {
  return layout == Layout::Elementwise || layout == Layout::ElementwiseReversed;
}

/// For any layout but Own.
Sizes strides_for(Layout layout, const Op& op, const Arguments& arguments, const Sizes& shape);
/// The tensor's strides if it is dense, and else dense ones in the same order.
Sizes dense_strides(const Tensor& tensor);

}  // namespace halograd::python
