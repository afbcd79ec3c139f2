#include "schedules/lowering/plain_probe.h"

#include "halograd/plain.h"
#include "schedules/lowering/halide_adjoints.h"

namespace halograd::internal {

bool halide_can_differentiate(const Definition& definition, const Node& tangent) {
  using Halide::Expr;
  using Halide::Func;
  const PlainFunction& function = definition.plain_functions[tangent.as<ir::Plain>().algorithm];
  const Halide::Type real = Halide::Float(64);
  std::map<int, Halide::Param<int>> sizes;
  const auto extents_of = [&](const std::vector<int>& axes) {
    std::vector<Expr> extents;
    extents.reserve(axes.size());
    for (const int axis : axes) extents.push_back(sizes[axis]);
    return extents;
  };
  const auto any_tensor = [](Halide::Type type, size_t rank) {
    const std::vector<Halide::Var> vars(rank);
    Func func;
    func(vars) = Halide::ImageParam(type, static_cast<int>(rank))(vars);
    return func;
  };

  dsl::PlainOperands operands{real};
  for (const std::vector<int>& axes : function.operand_axes) {
    const ValueType type = definition.graph[tangent.args[operands.funcs.size()]].type;
    operands.funcs.push_back(any_tensor(type == ValueType::Real      ? real
                                        : type == ValueType::Integer ? Halide::Int(64)
                                                                     : Halide::Bool(),
                                        axes.size()));
    operands.extents.push_back(extents_of(axes));
  }
  const size_t operand = tangent.as<ir::Plain>().operand;
  try {
    const Func result = std::any_cast<dsl::PlainAlgorithm>(function.algorithm)(operands);
    make_differentiable(result, operands[operand]);
    const Func cotangent = any_tensor(real, function.result_axes.size());
    const Func gradient =
        halide_adjoint(result, cotangent, extents_of(function.result_axes), operands[operand]);
    halide_adjoint(gradient, any_tensor(real, operands.extents[operand].size()),
                   operands.extents[operand], cotangent);
    return true;
  } catch (const DefinitionError&) {
    return false;
  } catch (const Halide::Error&) {
    return false;
  }
}

}  // namespace halograd::internal
