// The columns that a block of rows needs under a mask, by interval arithmetic on its condition.
#pragma once

#include "runtime/plan/geometry.h"

namespace halograd::internal {

struct Band {
  int64_t start = 0;
  int64_t width = 0;
};

/// For each block of `rows` rows. The bands have few different widths, and none is empty.
std::vector<Band> find_bands(const Geometry& geometry, const Mask& mask, int64_t rows);

}  // namespace halograd::internal
