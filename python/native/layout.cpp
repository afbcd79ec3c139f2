#include "python/native/layout.h"

#include <algorithm>

#include "runtime/packs/registry.h"
#include "runtime/tensor/strided.h"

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

Sizes image_strides(const Op& op, const Arguments& arguments, const Sizes& shape) {
  return is_image(shape) && prefers_channels_last(op, arguments) ? channels_last_strides(shape)
                                                                 : row_major_strides(shape);
}

Tensor shaped(const Sizes& shape, const Sizes& strides) {
  return Tensor::borrow(nullptr, shape, strides, DType::F32);
}

/// ATen convolves a contiguous copy of a sequence, as an image of one row.
Sizes sequence_strides(const Tensor& input, const Tensor& weight, const Sizes& shape) {
  const auto as_image = [](const Tensor& line) {
    const Sizes& strides = line.strides();
    return shaped({line.size(0), line.size(1), 1, line.size(2)},
                  {strides[0], strides[1], line.size(2) * strides[2], strides[2]});
  };
  Sizes strides = row_major_strides(shape);
  if (looks_channels_last(as_image(weight)) ||
      (input.is_contiguous() && looks_channels_last(as_image(input))))
    strides = {strides[0], 1, shape[1]};
  return strides;
}

Sizes stacked_strides(const Arguments& arguments, const Sizes& shape) {
  const Tensors& parts = arguments[0].tensors;
  const int64_t asked = arguments[1].numbers.empty() ? 0 : arguments[1].numbers[0].integer();
  const int64_t dim = asked < 0 ? asked + std::ssize(shape) : asked;
  if (dim == parts[0].rank() || !std::ranges::all_of(parts, looks_channels_last))
    return row_major_strides(shape);
  Sizes joined = parts[0].shape();
  joined[dim] *= std::ssize(parts);
  Sizes strides = channels_last_strides(joined);
  strides.insert(strides.begin() + dim, strides[dim] * parts[0].size(dim));
  return strides;
}

/// The source takes part with no step along the dimensions that the indices span.
std::optional<Sizes> indexed_strides(const Arguments& arguments, const Sizes& shape) {
  const Tensor& source = arguments[0].tensors[0];
  Tensors indices;
  Sizes dims;
  Sizes kept;
  for (int dim = 0; dim < source.rank(); ++dim) {
    if (dim + 1 < std::ssize(arguments) && !arguments[dim + 1].tensors.empty()) {
      indices.push_back(arguments[dim + 1].tensors[0]);
      dims.push_back(dim);
    } else {
      kept.push_back(source.strides()[dim]);
    }
  }
  if (dims.empty() || (std::ranges::count(shape, 1) == 0 && source.is_contiguous() &&
                       std::ranges::all_of(indices, &Tensor::is_contiguous)))
    return {};
  const int64_t first = dims.back() - dims[0] < std::ssize(dims) ? dims[0] : 0;
  const int64_t spanned = std::ssize(shape) - std::ssize(kept);
  const Sizes points(shape.begin() + first, shape.begin() + first + spanned);
  kept.insert(kept.begin() + first, spanned, 0);
  std::vector<Sizes> models{kept};
  for (const Tensor& index : indices) {
    Sizes& strides = models.emplace_back(shape.size(), 0);
    const Sizes own = internal::expanded_strides(layout_of(index), points).value_or(Sizes());
    std::ranges::copy(own, strides.begin() + first);
    // A view gives its added dimensions of size 1 a stride, which has a say too.
    const int64_t outer = own.empty() ? 1 : own[0] * points[0];
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] != 1 || (dim >= first && dim < first + spanned)) continue;
      strides[dim] = dim < first ? outer : own.empty() ? 1 : own.back();
    }
  }
  Tensors views;
  std::vector<const internal::TensorLayout*> layouts;
  layouts.reserve(models.size());
  for (const Sizes& strides : models)
    layouts.push_back(&layout_of(views.emplace_back(shaped(shape, strides))));
  return internal::strides_like(shape, layouts);
}

bool only_crops(const Argument& widths) {
  return std::ranges::none_of(widths.numbers, [](const Sym& width) { return width.integer() > 0; });
}

}  // namespace

Sizes dense_strides(const Tensor& tensor) {
  const internal::TensorLayout& layout = layout_of(tensor);
  return is_dense(layout) ? layout.strides : internal::strides_like(layout.shape, {&layout});
}

std::optional<Sizes> strides_for(Layout layout, const Op& op, const Arguments& arguments,
                                 const Sizes& shape) {
  const auto tensor = [&](size_t index) {
    const bool is_given = index < arguments.size() && !arguments[index].tensors.empty();
    return is_given ? arguments[index].tensors[0] : Tensor();
  };
  const Tensor first = tensor(0);
  const Tensor second = tensor(1);
  const bool is_empty = std::ranges::count(shape, 0) != 0;
  switch (layout) {
    case Layout::Elementwise:
    case Layout::ElementwiseReversed:
      return elementwise_strides(arguments, shape, layout == Layout::ElementwiseReversed);
    case Layout::ChannelsLast:
      return channels_last_strides(shape);
    case Layout::LikeFirst:
    case Layout::LikeSecond: {
      const Tensor& model = layout == Layout::LikeFirst ? first : second;
      if (model.defined() && model.shape() == shape) return dense_strides(model);
      break;
    }
    case Layout::Convolution:
      if (shape.size() == 3 && !is_empty && first.defined() && second.defined() &&
          first.rank() == 3 && second.rank() == 3)
        return sequence_strides(first, second, shape);
      return image_strides(op, arguments, shape);
    case Layout::Padded:
      if (!is_empty && first.defined() && first.rank() == std::ssize(shape) &&
          arguments.size() > 1 && !first.is_contiguous() && only_crops(arguments[1]))
        return dense_strides(shaped(shape, first.strides()));
      return image_strides(op, arguments, shape);
    case Layout::Image:
      return image_strides(op, arguments, shape);
    case Layout::Stacked:
      if (!is_empty && first.defined() && first.rank() + 1 == std::ssize(shape) &&
          arguments.size() > 1)
        return stacked_strides(arguments, shape);
      break;
    case Layout::Indexed:
      return is_empty || !first.defined() ? std::nullopt : indexed_strides(arguments, shape);
    case Layout::AsDefined:
    case Layout::Unstated:
      return {};
    case Layout::RowMajor:
      break;
  }
  return row_major_strides(shape);
}

}  // namespace halograd::python
