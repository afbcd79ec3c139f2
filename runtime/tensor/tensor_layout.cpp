#include "runtime/tensor/tensor_layout.h"

#include <array>
#include <cstdlib>
#include <numeric>

#include "runtime/base/errors.h"
#include "runtime/base/per_thread.h"

namespace halograd::internal {
namespace {

/// Negative if dimension `a` lies inside `b` in memory, positive if outside, and 0 if nobody says.
int compare_dims(size_t a, size_t b, size_t rank, const std::vector<const TensorLayout*>& models) {
  for (const TensorLayout* model : models) {
    const size_t missing = rank - model->shape.size();
    if (a < missing || b < missing) continue;
    const auto key = [&](size_t dim) {
      return std::pair(std::abs(model->strides[dim - missing]), model->shape[dim - missing]);
    };
    if (key(a).first == 0 || key(b).first == 0 || key(a) == key(b)) continue;
    return key(a) < key(b) ? -1 : 1;
  }
  return 0;
}

void check_reach(std::string_view op, const Sizes& shape, const Sizes& strides) {
  if (strides.size() != shape.size()) fail(op, "strides", "need one entry for each dimension");
  int64_t span = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    constexpr int64_t kLimit = int64_t{1} << 56;
    int64_t reach = 0;
    if (strides[dim] < -kLimit || strides[dim] > kLimit ||
        __builtin_mul_overflow(std::max<int64_t>(shape[dim] - 1, 0), std::abs(strides[dim]),
                               &reach) ||
        reach > kLimit - span) {
      fail(op, "strides", shape_text(strides) + " reach too far", ErrorKind::Unsupported);
    }
    span += reach;
  }
}

uint64_t hash_of(DType dtype, std::span<const int64_t> shape, std::span<const int64_t> strides) {
  auto hash = static_cast<uint64_t>(dtype) + 1;
  for (const int64_t extent : shape) hash = hashed(hash, extent);
  for (const int64_t stride : strides) hash = hashed(hash, stride);
  return hash;
}

/// Front ends describe the same few tensors again in every call.
struct RecentLayouts {
  struct Entry {
    SharedLayout layout;
    bool row_major = false;  ///< Its strides were left out.
  };
  std::array<Entry, 512> entries;
};

}  // namespace

TensorLayout::TensorLayout(DType element, Sizes extents, Sizes steps)
    : dtype(element), shape(std::move(extents)), strides(std::move(steps)) {
  hash = hash_of(dtype, shape, strides);
  for (const int64_t extent : shape) numel *= extent;
  if (numel == 0) return;
  const auto bytes = static_cast<int64_t>(element_size(dtype));
  high = bytes;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t reach = (shape[dim] - 1) * strides[dim] * bytes;
    (reach < 0 ? low : high) += reach;
    repeats |= shape[dim] > 1 && strides[dim] == 0;
  }
  repeats |= high - low < numel * bytes;
}

SharedLayout checked_layout(std::string_view op, DType dtype, std::span<const int64_t> shape,
                            std::span<const int64_t> strides) {
  RecentLayouts::Entry unremembered;
  auto* recent = per_thread<RecentLayouts>();
  auto& [known, row_major] =
      recent == nullptr ? unremembered
                        : recent->entries[hash_of(dtype, shape, strides) % recent->entries.size()];
  if (known != nullptr && known->dtype == dtype && std::ranges::equal(known->shape, shape) &&
      (strides.empty() ? row_major : std::ranges::equal(known->strides, strides))) {
    return known;
  }
  if (dtype > kAllDTypes.back()) fail(op, "dtype", "is no dtype");
  Sizes extents(shape.begin(), shape.end());
  checked_numel(op, extents);
  Sizes steps =
      strides.empty() ? row_major_strides(extents) : Sizes(strides.begin(), strides.end());
  check_reach(op, extents, steps);
  known = make_layout(dtype, std::move(extents), std::move(steps));
  row_major = strides.empty();
  return known;
}

SharedLayout dense_like(const TensorLayout& model, DType dtype) {
  return make_layout(dtype, model.shape, strides_like(model.shape, {&model}));
}

bool is_dense(const TensorLayout& layout) {
  if (layout.numel == 0) return true;
  // Each dimension must step over all that is covered by those inside it.
  for (int64_t covered = 1; covered < layout.numel;) {
    size_t dim = 0;
    while (dim < layout.shape.size() && (layout.shape[dim] == 1 || layout.strides[dim] != covered))
      ++dim;
    if (dim == layout.shape.size()) return false;
    covered *= layout.shape[dim];
  }
  return true;
}

std::string shape_text(const Sizes& shape) {
  return bracketed(shape, [](int64_t extent) { return std::to_string(extent); });
}

int64_t checked_numel(std::string_view op, const Sizes& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  if (shape.size() > kMaxRank)
    fail(op, "shape", "has more than 64 dimensions", ErrorKind::Unsupported);
  int64_t spanned = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(op, "shape", shape_text(shape) + " has a negative extent");
    empty |= extent == 0;
    if (__builtin_mul_overflow(spanned, std::max<int64_t>(extent, 1), &spanned) ||
        spanned > kMostElements) {
      fail(op, "shape", shape_text(shape) + " has too many elements", ErrorKind::Unsupported);
    }
  }
  return empty ? 0 : spanned;
}

int checked_dim(std::string_view op, int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) {
    fail(op, "dim",
         std::to_string(dim) + " is out of range for " + std::to_string(rank) + " dimensions",
         ErrorKind::IndexOutOfRange);
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Sizes row_major_strides(const Sizes& shape) { return strides_like(shape, {}); }

Sizes strides_like(const Sizes& shape, const std::vector<const TensorLayout*>& models) {
  std::vector<size_t> order(shape.size());  // Innermost first.
  std::iota(order.rbegin(), order.rend(), 0);
  // An insertion sort, since broadcasting leaves some pairs unordered.
  for (size_t next = 1; next < order.size() && !models.empty(); ++next) {
    size_t moving = next;
    for (size_t earlier = next; earlier-- > 0;) {
      const int comparison = compare_dims(order[moving], order[earlier], shape.size(), models);
      if (comparison > 0) break;
      if (comparison == 0) continue;
      std::swap(order[moving], order[earlier]);
      moving = earlier;
    }
  }
  Sizes strides(shape.size());
  int64_t stride = 1;
  for (const size_t dim : order) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

std::optional<Sizes> reshaped_strides(const TensorLayout& layout, const Sizes& shape) {
  if (layout.numel <= 1) return row_major_strides(shape);
  Sizes strides(shape.size());
  size_t old_dim = layout.shape.size();
  // Elements of the current evenly spaced stretch that no new dimension has taken.
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    while (left % shape[dim] != 0) {
      --old_dim;
      if (layout.shape[old_dim] == 1) continue;
      if (left == 1) stride = layout.strides[old_dim];
      if (layout.strides[old_dim] != stride * left) return {};
      left *= layout.shape[old_dim];
    }
    strides[dim] = stride;
    stride *= shape[dim];
    left /= shape[dim];
  }
  return strides;
}

std::optional<Sizes> expanded_strides(const TensorLayout& layout, const Sizes& shape) {
  if (shape.size() < layout.shape.size()) return {};
  const size_t added = shape.size() - layout.shape.size();
  Sizes strides(shape.size(), 0);
  for (size_t dim = added; dim < shape.size(); ++dim) {
    const int64_t extent = layout.shape[dim - added];
    if (extent == shape[dim]) {
      strides[dim] = layout.strides[dim - added];
    } else if (extent != 1) {
      return {};
    }
  }
  return strides;
}

Sizes repeated_dims(const Sizes& shape, const Sizes& full) {
  const size_t added = full.size() - shape.size();
  Sizes dims;
  for (size_t dim = 0; dim < full.size(); ++dim) {
    if (dim < added || shape[dim - added] != full[dim]) dims.push_back(static_cast<int64_t>(dim));
  }
  return dims;
}

}  // namespace halograd::internal
