// A kernel may be compiled once more for each class of shapes that a tuning table has a row for.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "ops/ir/descriptor.h"

namespace halograd::internal {

/// Tuning tables name these, so their meanings are part of the tables' format.
enum class ShapeClass : uint8_t {
  Any,     ///< No call has it. Its kernel serves the classes that have none of their own.
  Small,   ///< All tensors together fit the second cache.
  Narrow,  ///< The innermost loop is only a few vectors long.
  Skinny,  ///< It reuses the elements of its largest tensor, but only a few times.
  Large,
};
constexpr std::array<std::string_view, 5> kShapeClassNames = {"*", "small", "narrow", "skinny",
                                                              "large"};

/// `extent` gives that of each of the kernel's loops.
template <class Extent>
ShapeClass shape_class(const Kernel& kernel, Extent extent) {
  constexpr double kSmallElements = 1 << 17;
  constexpr int kNarrowExtent = 64;
  constexpr double kFullReuse = 64;
  const auto size_of = [&](AxisSet loops) {
    double size = 1;
    for (int loop = 0; loop < std::ssize(kernel.loops); ++loop) {
      if (contains(loops, loop)) size *= static_cast<double>(extent(loop));
    }
    return size;
  };
  double total = 0;
  double largest = 0;
  for (const Buffer& buffer : kernel.buffers) {
    AxisSet loops = 0;
    for (const AxisSet dim : buffer.dims) loops |= dim;
    total += size_of(loops);
    largest = std::max(largest, size_of(loops));
  }
  if (total <= kSmallElements) return ShapeClass::Small;
  if (extent(0) < kNarrowExtent) return ShapeClass::Narrow;
  const double reuse = size_of(~AxisSet{0}) / largest;
  return reuse >= 2 && reuse < kFullReuse ? ShapeClass::Skinny : ShapeClass::Large;
}

/// Kernel::entries has a run of kArithmetics for Any, and then may have one for each other class.
constexpr size_t entry_index(Arithmetic arithmetic, ShapeClass shapes) {
  return static_cast<size_t>(shapes) * kArithmetics + static_cast<size_t>(arithmetic);
}

inline void set_entry(Kernel& kernel, Arithmetic arithmetic, ShapeClass shapes, int entry) {
  kernel.entries.resize(kShapeClassNames.size() * kArithmetics, kNone);
  kernel.entries[entry_index(arithmetic, shapes)] = entry;
}

/// The entry that runs at these extents, or kNone if the build has none for the arithmetic.
template <class Extent>
int entry_for(const Kernel& kernel, Arithmetic arithmetic, Extent extent) {
  const int general = kernel.entries[entry_index(arithmetic, ShapeClass::Any)];
  if (kernel.entries.size() == kArithmetics) return general;
  const int own = kernel.entries[entry_index(arithmetic, shape_class(kernel, extent))];
  return own == kNone ? general : own;
}

}  // namespace halograd::internal
