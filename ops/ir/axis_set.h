#pragma once

#include <cstdint>
#include <vector>

namespace halograd::internal {

/// One bit for each axis of an op, or for each loop of a kernel.
using AxisSet = uint64_t;
constexpr int kMaxAxes = 64;

constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << axis; }
constexpr bool contains(AxisSet set, int axis) { return (set & axis_bit(axis)) != 0; }
constexpr bool is_subset(AxisSet part, AxisSet whole) { return (part & ~whole) == 0; }

inline std::vector<int> members(AxisSet set) {
  std::vector<int> axes;
  for (int axis = 0; set != 0; ++axis, set >>= 1) {
    if ((set & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

}  // namespace halograd::internal
