// Halide's own autodiff, behind guards for what it gets silently wrong.
#pragma once

#include <vector>

#include "Halide.h"

namespace halograd::internal {

/// The gradient of `source`, given that of `result` within `extents`. `cotangent` is read only
/// there.
Halide::Func halide_adjoint(const Halide::Func& result, const Halide::Func& cotangent,
                            const std::vector<Halide::Expr>& extents, const Halide::Func& source);

/// Gives min, max and abs ATen's slopes at their kinks, and refuses what would get a wrong
/// gradient.
void make_differentiable(const Halide::Func& result, const Halide::Func& source);

/// `result` and all Funcs that it calls.
std::vector<Halide::Internal::Function> functions_of(const Halide::Func& result);

}  // namespace halograd::internal
