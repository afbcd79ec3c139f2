#include "schedules/lowering/intrinsics.h"

#include "schedules/lowering/halide_adjoints.h"

namespace halograd::internal {

using Halide::Expr;
using Halide::Func;
using Halide::Internal::Call;

Expr branch(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return Call::make(if_true.type(), Call::if_then_else, {condition, if_true, if_false},
                    Call::PureIntrinsic);
}

Expr marker(Halide::Type type, const char* name, const Expr& operand, bool is_pure) {
  return Call::make(type, name, {operand}, is_pure ? Call::PureExtern : Call::Extern);
}

bool is_pure_arg(const Func& func, int index, size_t dim) {
  const auto* variable = func.update_args(index)[dim].as<Halide::Internal::Variable>();
  return variable != nullptr && variable->name == func.args()[dim].name();
}

void never_partition(const Halide::Pipeline& pipeline) {
  for (const Func& output : pipeline.outputs()) {
    for (const Halide::Internal::Function& function : functions_of(output)) {
      if (function.is_pure() && !function.definition().schedule().touched()) continue;
      Func func(function);
      func.never_partition_all();
      for (int index = 0; index < func.num_update_definitions(); ++index)
        func.update(index).never_partition_all();
    }
  }
}

}  // namespace halograd::internal
