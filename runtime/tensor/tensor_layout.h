// Where a tensor's elements lie. Tensors and plans share these, so a call builds none.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "halograd/tensor.h"

namespace halograd::internal {

struct TensorLayout {
  /// The arguments must be valid.
  TensorLayout(DType element, Sizes extents, Sizes steps);

  bool operator==(const TensorLayout& other) const {
    return this == &other || (hash == other.hash && dtype == other.dtype && shape == other.shape &&
                              strides == other.strides);
  }

  DType dtype;
  Sizes shape;
  Sizes strides;
  int64_t numel = 1;
  /// In bytes from the first element: the lowest one, and just past the highest. Equal if empty.
  int64_t low = 0;
  int64_t high = 0;
  bool repeats = false;  ///< Two positions are certainly one element, as after expand().
  uint64_t hash = 0;
};

using SharedLayout = std::shared_ptr<const TensorLayout>;

inline uint64_t hashed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 32);
}

inline SharedLayout make_layout(DType dtype, Sizes shape, Sizes strides) {
  return std::make_shared<const TensorLayout>(dtype, std::move(shape), std::move(strides));
}

/// Refuses what would overflow an address. No `strides` mean row-major.
SharedLayout checked_layout(std::string_view op, DType dtype, std::span<const int64_t> shape,
                            std::span<const int64_t> strides);
/// Dense, with the order of dimensions of `model`.
SharedLayout dense_like(const TensorLayout& model, DType dtype);
/// Whether the elements fill one stretch of memory, in any order.
bool is_dense(const TensorLayout& layout);

std::string shape_text(const Sizes& shape);
/// The number of elements. Refuses negative extents, too many dimensions and overflow.
int64_t checked_numel(std::string_view op, const Sizes& shape);
/// Wraps a negative dimension around, and refuses one out of range.
int checked_dim(std::string_view op, int64_t dim, int rank);

Sizes row_major_strides(const Sizes& shape);
/// Dense strides that order the dimensions as the first of `models` that tells them apart.
Sizes strides_like(const Sizes& shape, const std::vector<const TensorLayout*>& models);
/// The strides that give the elements the new shape with no copy, if there are any.
std::optional<Sizes> reshaped_strides(const TensorLayout& layout, const Sizes& shape);
/// The strides that broadcast the elements to `shape`, if they can be.
std::optional<Sizes> expanded_strides(const TensorLayout& layout, const Sizes& shape);
/// The dimensions of `full` along which a tensor of `shape` is repeated when broadcast to it.
Sizes repeated_dims(const Sizes& shape, const Sizes& full);

}  // namespace halograd::internal
