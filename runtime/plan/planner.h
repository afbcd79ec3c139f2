// Plans one step, for tensors of any rank, strides, dtype and size.
#pragma once

#include "runtime/plan/geometry.h"

namespace halograd::internal {

/// The geometry must have placed all that the step reads or writes.
void plan_step(Plan& plan, const Geometry& geometry, const Step& step);

}  // namespace halograd::internal
