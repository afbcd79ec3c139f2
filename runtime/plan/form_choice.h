// Which of a step's kernels runs. It is decided once for each plan, so it need not be quick.
#pragma once

#include <optional>
#include <set>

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

/// A program compiles only the kernels that its plans take. While a survey lives, this thread plans
/// as if all were there, and notes those that it takes. Such plans must not run.
class KernelSurvey {
 public:
  /// With `for_any_size`, each step also gets a kernel that serves all sizes.
  explicit KernelSurvey(bool for_any_size);
  KernelSurvey(const KernelSurvey&) = delete;
  KernelSurvey& operator=(const KernelSurvey&) = delete;
  ~KernelSurvey();

  static void note_step(const Geometry& geometry, const Step& step);

  std::set<std::pair<const LoadedOp*, int>> entries;

 private:
  bool for_any_size_;
};

}  // namespace halograd::internal
