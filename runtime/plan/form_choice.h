// Which of a step's kernels runs. It is decided once for each plan, so it need not be quick.
#pragma once

#include <optional>

#include "runtime/plan/fit.h"

namespace halograd::internal {

/// The cheapest of the step's plain forms, of which it must have one.
Fit choose_form(const Geometry& geometry, const Step& step);

/// The cheapest of the routes that serve these sizes. The geometry may be narrowed only along
/// Step::pieces.
std::optional<Fit> choose_route(const Geometry& geometry, const Step& step);

/// On a device a route may lose to a plain form that suits the strides better.
bool beats_plain_forms(const Fit& route, const Geometry& geometry, const Step& step);

/// The form's compiled code for the call's dtype.
hg_kernel choose_entry(const Fit& fit);

}  // namespace halograd::internal
