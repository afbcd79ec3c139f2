// Finds a sample for each of an op's kernels, by watching which ones a sample would run.
#pragma once

#include <functional>

#include "cli/check/sample.h"

namespace halograd::check {

/// Whether the op has kernels of its own that compute in `dtype`.
bool has_forms(const internal::LoadedOp& op, DType dtype);

/// Draws samples until matches_reference() on them runs every kernel, and passes those that add one
/// to `check`. Describes the kernels that no sample reached, if any.
std::string reach_all_forms(const internal::LoadedOp& op, DType dtype, double effort,
                            Random& random, const std::function<void(Sample&)>& check);

}  // namespace halograd::check
