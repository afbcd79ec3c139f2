// Which of a step's kernels runs. It is decided once for each plan, so it need not be quick.
#pragma once

#include "runtime/core/fit.h"

namespace halograd::internal {

/// The cheapest of the step's forms, of which it must have one.
Fit choose_form(const Geometry& geometry, const Step& step);

/// The form's compiled code for the call's dtype.
hg_kernel choose_entry(const Fit& fit);

}  // namespace halograd::internal
