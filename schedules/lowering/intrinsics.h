// What schedules need of Halide's internals, in the types of its front end.
#pragma once

#include "Halide.h"

namespace halograd::internal {

inline Halide::Expr always() { return Halide::Internal::const_true(); }
inline Halide::Expr never() { return Halide::Internal::const_false(); }

/// Tells bounds inference that `value` lies in the range, with no check.
using Halide::Internal::promise_clamped;

/// A select that evaluates only one arm. The condition must be the same in all lanes.
Halide::Expr branch(const Halide::Expr& condition, const Halide::Expr& if_true,
                    const Halide::Expr& if_false);

/// A call that a pass or a back end will replace. Halide may move and share one that `is_pure`.
Halide::Expr marker(Halide::Type type, const char* name, const Halide::Expr& operand, bool is_pure);

/// Names each part that occurs twice. Halide walks an update's conditions as trees.
inline Halide::Expr with_shared_parts(const Halide::Expr& value) {
  return Halide::Internal::common_subexpression_elimination(value);
}

/// Whether update `index` has the Func's own Var in that place.
bool is_pure_arg(const Halide::Func& func, int index, size_t dim);

/// For all Funcs of the pipeline that have loops of their own.
void never_partition(const Halide::Pipeline& pipeline);

}  // namespace halograd::internal
