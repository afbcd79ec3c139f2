// Runs the steps of a phase one block at a time.
#pragma once

#include "runtime/plan/block_cuts.h"

namespace halograd::internal {

void plan_blocks(Plan& plan, const Geometry& geometry, const StepList& steps, const Cuts& chosen);

}  // namespace halograd::internal
