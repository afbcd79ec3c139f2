// The sizes of the blocks in which a phase runs.
#pragma once

#include "runtime/plan/bands.h"

namespace halograd::internal {

using StepList = std::vector<const Step*>;

/// A dimension that is cut into blocks of `length`.
struct Cut {
  DimRef dim;
  int64_t extent;
  int64_t length;
  std::vector<Band> bands;  ///< If these are a mask's rows, the columns of each block.

  [[nodiscard]] int64_t blocks() const { return (extent + length - 1) / length; }
};

struct Cuts {
  std::vector<Cut> cuts;  ///< Outermost first.
  int64_t elements = 0;   ///< Of a block's largest temporary.
};

/// The phase's own temporaries are the slots that have no place in `geometry`.
Cuts choose_cuts(const Geometry& geometry, const StepList& steps);

inline bool is_placed(const Geometry& geometry, int slot) {
  return geometry.views[slot].address.buffer != kNone;
}

}  // namespace halograd::internal
