// The strides that ATen gives to results. Code written for it calls view() on them.
#pragma once

#include "halograd/op.h"
#include "ops/ir/descriptor.h"

namespace halograd::python {

/// Unstated stands for a call that is not one of ATen's, whose results lie as the op defines.
using Layout = internal::Strides;

inline bool is_pointwise(Layout layout) {
  return layout == Layout::Elementwise || layout == Layout::ElementwiseReversed ||
         layout == Layout::LikeSecond;
}

/// Nothing if the strides of the op's definition will do.
std::optional<Sizes> strides_for(Layout layout, const Op& op, const Arguments& arguments,
                                 const Sizes& shape);
/// The tensor's strides if it is dense, and else dense ones in the same order.
Sizes dense_strides(const Tensor& tensor);

}  // namespace halograd::python
