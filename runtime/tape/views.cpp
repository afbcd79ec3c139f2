// The parts of Tensor that the tape follows.
#include <algorithm>
#include <numeric>

#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/transfer.h"
#include "runtime/tape/tape.h"

namespace halograd {
namespace {

using internal::fail;
using internal::record_linear;
using internal::shape_text;
using internal::view_of;

Tensor unchanged(const Tensor& gradient) { return gradient; }

/// Zeros of the shape `whole`, with `part` from `start` on along `dim`.
Tensor embed(const Tensor& part, const Sizes& whole, int dim, int64_t start) {
  const int64_t length = part.shape()[dim];
  const Tensor result = Tensor::zeros(whole, part.dtype(), part.device());
  internal::copy_tensor(result.narrow(dim, start, length), part);
  return record_linear("narrow (vjp)", part, result,
                       [=](const Tensor& gradient) { return gradient.narrow(dim, start, length); });
}

Sizes resolved_shape(const Tensor& tensor, Sizes shape) {
  const Sizes asked = shape;
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    *open = 1;
    const int64_t rest = internal::checked_numel("reshape", shape);
    if (rest == 0) fail("reshape", "shape", shape_text(asked) + " leaves the extent -1 open");
    *open = tensor.numel() / rest;
  }
  if (internal::checked_numel("reshape", shape) != tensor.numel()) {
    fail("reshape", "shape",
         shape_text(asked) + " does not fit " + std::to_string(tensor.numel()) + " elements");
  }
  return shape;
}

}  // namespace

Tensor Tensor::with_grad() const {
  if (requires_grad()) return *this;
  if (!is_floating(dtype())) {
    fail("with_grad", "self", std::string("there is no derivative in ") + dtype_name(dtype()),
         ErrorKind::Unsupported);
  }
  return internal::attached(*this, internal::make_node("with_grad", 1, nullptr));
}

Tensor Tensor::permute(const Sizes& dims) const {
  if (dims.size() != shape().size()) fail("permute", "dims", "need one entry for each dimension");
  Sizes new_shape;
  Sizes new_strides;
  Sizes inverse(dims.size(), -1);
  for (const int64_t given : dims) {
    const int dim = internal::checked_dim("permute", given, rank());
    if (inverse[dim] != -1) fail("permute", "dims", "name a dimension twice");
    inverse[dim] = static_cast<int64_t>(new_shape.size());
    new_shape.push_back(shape()[dim]);
    new_strides.push_back(strides()[dim]);
  }
  return record_linear("permute", *this, view_of(*this, new_shape, new_strides),
                       [inverse](const Tensor& gradient) { return gradient.permute(inverse); });
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  Sizes dims(shape().size());
  std::iota(dims.begin(), dims.end(), 0);
  std::swap(dims[internal::checked_dim("transpose", dim0, rank())],
            dims[internal::checked_dim("transpose", dim1, rank())]);
  return permute(dims);
}

Tensor Tensor::expand(const Sizes& new_shape) const {
  internal::checked_numel("expand", new_shape);
  const std::optional<Sizes> new_strides =
      internal::expanded_strides(internal::layout_of(*this), new_shape);
  if (!new_strides)
    fail("expand", "shape",
         shape_text(shape()) + " does not broadcast to " + shape_text(new_shape));
  const Sizes dims = internal::repeated_dims(shape(), new_shape);
  return record_linear(
      "expand", *this, view_of(*this, new_shape, *new_strides),
      [dims, own = shape()](const Tensor& gradient) {
        return dims.empty()
                   ? gradient
                   : Op(internal::find_library_op("sum"))({gradient, dims})[0].reshape(own);
      });
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  const int along = internal::checked_dim("narrow", dim, rank());
  const int64_t extent = shape()[along];
  if (start < 0 || length < 0 || start > extent || length > extent - start) {
    fail("narrow", "start",
         std::to_string(length) + " elements from " + std::to_string(start) +
             " do not lie within " + std::to_string(extent),
         ErrorKind::IndexOutOfRange);
  }
  Sizes new_shape = shape();
  new_shape[along] = length;
  return record_linear("narrow", *this,
                       view_of(*this, new_shape, strides(), start * strides()[along]),
                       [=, whole = shape()](const Tensor& gradient) {
                         return embed(gradient, whole, along, start);
                       });
}

Tensor Tensor::reshape(const Sizes& new_shape) const {
  const Sizes resolved = resolved_shape(*this, new_shape);
  const std::optional<Sizes> new_strides =
      internal::reshaped_strides(internal::layout_of(*this), resolved);
  if (!new_strides) return contiguous().reshape(resolved);
  return record_linear("reshape", *this, view_of(*this, resolved, *new_strides),
                       [own = shape()](const Tensor& gradient) { return gradient.reshape(own); });
}

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  const Tensor dense = empty(shape(), dtype(), device());
  internal::copy_tensor(dense, *this);
  return record_linear("contiguous", *this, dense, unchanged);
}

Tensor Tensor::to(DType new_dtype) const {
  if (new_dtype == dtype()) return *this;
  Tensor converted = internal::copy_of(*this, new_dtype);
  if (!is_floating(new_dtype)) return converted;
  return record_linear("to", *this, converted,
                       [own = dtype()](const Tensor& gradient) { return gradient.to(own); });
}

Tensor Tensor::to(Device new_device) const {
  if (new_device == device()) return *this;
  return record_linear("to", *this, internal::transferred(*this, dtype(), new_device),
                       [own = device()](const Tensor& gradient) { return gradient.to(own); });
}

Tensor Tensor::clone() const {
  return record_linear("clone", *this, internal::copy_of(*this, dtype()), unchanged);
}

void Tensor::copy_from(const Tensor& source) const {
  if (internal::is_tracked(std::array{*this, source})) {
    fail("copy_from", requires_grad() ? "self" : "source",
         "requires a gradient, but the tape cannot follow a write; use NoGrad or detach()",
         ErrorKind::Unsupported);
  }
  if (internal::repeats_elements(*this))
    fail("copy_from", "self", "is written, but repeats elements");
  if (!internal::expanded_strides(internal::layout_of(source), shape())) {
    fail("copy_from", "source",
         shape_text(source.shape()) + " does not broadcast to " + shape_text(shape()));
  }
  const Tensor apart = internal::may_overlap(*this, source) ? source.clone() : source;
  internal::copy_tensor(*this, apart.expand(shape()));
  ++body().storage().version;
}

}  // namespace halograd
