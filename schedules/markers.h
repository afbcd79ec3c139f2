// What Halide's front end cannot say stands in a pipeline as a call, until a lowering pass has it.
#pragma once

#include <vector>

#include "Halide.h"

namespace halograd::internal {

/// Halide's own function. Kernels for the planner ask their context instead.
constexpr const char* kThreadCount = "halide_get_num_threads";

/// Integers that depend on a kernel's arguments alone, each with a name that hides its formula.
class NamedSizes {
 public:
  Halide::Expr add(const Halide::Expr& formula);
  [[nodiscard]] const std::vector<Halide::Expr>& formulas() const { return formulas_; }

 private:
  std::vector<Halide::Expr> formulas_;
};

/// `value`. If `witness` is not finite, the kernel stops and returns kDeclined.
Halide::Expr declining_unless_finite(const Halide::Expr& witness, const Halide::Expr& value);

void resolve_markers(Halide::Pipeline& pipeline, const NamedSizes& sizes);

}  // namespace halograd::internal
