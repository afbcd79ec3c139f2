#include "python/native/layout.h"

#include <algorithm>

#include "runtime/core/registry.h"
#include "runtime/core/strided.h"

namespace halograd::python {
namespace {

using internal::layout_of;
using internal::row_major_strides;

bool is_image(const Sizes& shape) { return shape.size() == 4 || shape.size() == 5; }

/// Innermost first.
std::vector<size_t> channels_last_order(size_t rank) {
  std::vector<size_t> order{1};
  for (size_t dim = rank - 1; dim > 1; --dim) order.push_back(dim);
  order.push_back(0);
  return order;
}

Sizes channels_last_strides(const Sizes& shape) {
  Sizes strides(shape.size());
  int64_t stride = 1;
  for (const size_t dim : channels_last_order(shape.size())) {
    strides[dim] = stride;
    stride *= shape[dim];
  }
  return strides;
}

/// Gaps are allowed. Where dimensions of size 1 leave it open, the answer is no.
bool looks_channels_last(const Tensor& tensor) {
  if (!is_image(tensor.shape()) || tensor.numel() == 0 || tensor.strides()[1] == 0) return false;
  int64_t covered = 0;
  for (const size_t dim : channels_last_order(tensor.shape().size())) {
    if (tensor.strides()[dim] < covered || (dim == 0 && covered == tensor.strides()[1]))
      return false;
    covered = tensor.strides()[dim] * tensor.shape()[dim];
  }
  return true;
}

bool is_channels_last(const Tensor& tensor) {
  if (tensor.rank() != 4) return false;
  const Sizes expected = channels_last_strides(tensor.shape());
  for (size_t dim = 0; dim < expected.size(); ++dim) {
    if (tensor.shape()[dim] != 1 && tensor.strides()[dim] != expected[dim]) return false;
  }
  return true;
}

Sizes elementwise_strides(const Arguments& arguments, const Sizes& shape, bool reversed) {
  Tensors inputs;
  inputs.reserve(arguments.size());
  for (const Argument& argument : arguments)
    inputs.insert(inputs.end(), argument.tensors.begin(), argument.tensors.end());
  if (reversed) std::reverse(inputs.begin(), inputs.end());
  const auto all = [&](auto holds) { return std::all_of(inputs.begin(), inputs.end(), holds); };
  if (all([&](const Tensor& input) { return input.shape() == shape; })) {
    if (all([](const Tensor& input) { return input.is_contiguous(); }))
      return row_major_strides(shape);
    if (all(is_channels_last)) return channels_last_strides(shape);
    if (all([&](const Tensor& input) { return input.strides() == inputs[0].strides(); }))
      return dense_strides(inputs[0]);
  }
  std::vector<const internal::TensorLayout*> models;
  for (Tensor& input : inputs) {
    std::optional<Sizes> strides = internal::expanded_strides(layout_of(input), shape);
    if (!strides) continue;
    input = internal::view_of(input, shape, std::move(*strides));
    models.push_back(&layout_of(input));
  }
  return internal::strides_like(shape, models);
}

/// A backward op follows the forward op's inputs if it has them. A list must be of one mind.
bool prefers_channels_last(const Op& op, const Arguments& arguments) {
  for (const bool gradients : {false, true}) {
    bool any_image = false;
    for (size_t index = 0; index < arguments.size(); ++index) {
      const Tensors& tensors = arguments[index].tensors;
      const std::string& name = op.loaded().parameters[index].name;
      if (tensors.empty() || name == "indices" || name.starts_with("grad") != gradients) continue;
      if (std::all_of(tensors.begin(), tensors.end(), looks_channels_last)) return true;
      any_image |= is_image(tensors[0].shape());
    }
    if (any_image) break;
  }
  return false;
}

}  // namespace

Sizes dense_strides(const Tensor& tensor) {
  const internal::TensorLayout& layout = layout_of(tensor);
  return is_dense(layout) ? layout.strides : internal::strides_like(layout.shape, {&layout});
}

Sizes strides_for(Layout layout, const Op& op, const Arguments& arguments, const Sizes& shape) {
  switch (layout) {
    case Layout::Elementwise:
    case Layout::ElementwiseReversed:
      return elementwise_strides(arguments, shape, layout == Layout::ElementwiseReversed);
    case Layout::ChannelsLast:
      return channels_last_strides(shape);
    case Layout::ImageFormat:
      if (is_image(shape) && prefers_channels_last(op, arguments))
        return channels_last_strides(shape);
      break;
    case Layout::LikeFirst:
      if (!arguments[0].tensors.empty() && arguments[0].tensors[0].shape() == shape)
        return dense_strides(arguments[0].tensors[0]);
      break;
    case Layout::Own:
    case Layout::RowMajor:
      break;
  }
  return row_major_strides(shape);
}

}  // namespace halograd::python
