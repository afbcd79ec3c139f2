// Where a step that is too large for one call of its kernel can be cut.
#pragma once

#include "runtime/plan/geometry.h"

namespace halograd::internal {

/// The dimension that reaches furthest, of those along which each result of the step is either
/// computed position by position or is a plain sum. kNone if there is none.
int dim_to_cut(const Geometry& geometry, const Step& step);

/// For a step that has `pieces`, their dimension, if the tensors along it dwarf the others.
/// Otherwise kNone.
int dim_of_pieces(const Geometry& geometry, const Step& step);

}  // namespace halograd::internal
