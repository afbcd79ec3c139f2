// Runs a contraction of two bf16 tensors on the processor's products of pairs.
#pragma once

#include <optional>

#include "runtime/plan/fit.h"

namespace halograd::internal {

/// The cheapest of the paired forms that have the condition `when`, if any pays.
std::optional<Fit> choose_paired_form(const Geometry& geometry, const Step& step, NodeId when);

}  // namespace halograd::internal
