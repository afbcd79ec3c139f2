// What Halide's front end cannot say stands in a pipeline as a call, until a lowering pass has it.
#pragma once

#include <vector>

#include "Halide.h"

namespace halograd::internal {

/// Halide's own function. Kernels for the planner ask their context instead.
constexpr const char* kThreadCount = "halide_get_num_threads";

/// For `RDom::where`, which simplifies at once, and so before the target makes floats strict.
inline Halide::Expr strict(const Halide::Expr& condition) {
  return Halide::Internal::strictify_float(condition);
}

/// On a GPU, a call that gives its argument. Halide infers no sizes from a condition inside it, and
/// cannot have the host test one that is in the device's memory.
constexpr const char* kOpaque = "halograd_opaque";
inline Halide::Expr opaque(const Halide::Expr& condition) {
  using Halide::Internal::Call;
  return Call::make(condition.type(), kOpaque, {strict(condition)}, Call::Extern);
}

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
