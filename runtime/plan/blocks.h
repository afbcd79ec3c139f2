// Runs a program block by block, so that its temporaries stay in the cache.
#pragma once

#include "runtime/plan/geometry.h"

namespace halograd::internal {

/// The geometry must have placed all that the steps read or write, except the temporaries.
void plan_blocks(Plan& plan, const Geometry& geometry, const std::vector<const Step*>& steps);

}  // namespace halograd::internal
