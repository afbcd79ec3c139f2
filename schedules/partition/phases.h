// Orders steps into phases, each of which can run on one block of some axes at a time.
#pragma once

#include "schedules/partition/steps.h"

namespace halograd::internal {

struct Phase {
  std::vector<size_t> steps;  ///< A step that writes a streamed temporary may be in several phases.
  AxisSet blocked = 0;
  Mask mask;
};

struct Program {
  std::vector<std::vector<int>> writes;  ///< By step.
  std::vector<Phase> phases;
};

/// Finds the steps for `slots` and their phases. Positions in those steps then count from the start
/// of a block.
Program find_program(Definition& definition, const std::vector<int>& slots, StepOptions options);

}  // namespace halograd::internal
