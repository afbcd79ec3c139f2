// Routes for indices that are usually just the position along another axis.
#pragma once

#include "schedules/partition/step_axes.h"

namespace halograd::internal {

/// If the step has indices of the form `select(condition, axis.index(), ...)`, forms in which the
/// indexed axes share that one's loops. Their dimensions then need not merge, and need no lookup.
std::vector<KernelGraph> aligned_forms(Definition& definition, const StepAxes& axes);

}  // namespace halograd::internal
