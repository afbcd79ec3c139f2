#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// Declares a list of integers, and gives a run of dimensions with those extents.
inline Axis sized_run(Op& op, const std::string& argument, int min_rank = 0) {
  const Axis run = op.axes("S", min_rank);
  run.set_sizes(op.integers(argument));
  return run;
}

}  // namespace halograd::dsl
