// Steps that only move a box of elements, such as padding and flipping, as copies.
#pragma once

#include "runtime/plan/geometry.h"

namespace halograd::internal {

/// False if the step is none of those, or its own kernel is as fast. Copies go by the elements'
/// size, and take the longest dimension for their loop.
bool plan_as_copies(Plan& plan, const Geometry& geometry, const Step& step);

}  // namespace halograd::internal
