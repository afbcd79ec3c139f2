// Chooses the kernel of a math primitive for a type.
#include "ops/ir/graph.h"
#include "ops/math/kernels.h"
#include "ops/math/vector_math.h"

namespace halograd::internal {
namespace {

using Halide::Expr;

Expr real_function(const Format& f, Math function, const Expr& a, const Expr& b) {
  const auto only_for_integers = [&]() -> Expr {
    throw DefinitionError(std::string(math_function(function).name) +
                          "() takes integers only; use takes_only()");
  };
#define HG_F32_OR_LIBM(name, ...) \
  (f.single ? kernels::name(f, __VA_ARGS__) : FloatPolicy::pure_call(#name, {__VA_ARGS__}))
#define HG_UNARY(name, value, tangent, kernel, ...) \
  if (function == Math::name) return kernel;
#define HG_BINARY HG_UNARY
#include "halograd/math_primitives.def"
  return {};
}

Expr integer_function(Math function, const Expr& a, const Expr& b) {
#define HG_UNARY(...)
#define HG_BINARY(...)
#define HG_FOR_INTEGERS(name, kernel) \
  if (function == Math::name) return kernel;
#include "halograd/math_primitives.def"
  throw DefinitionError(std::string(math_function(function).name) +
                        "() has no integer form; declare the op with Gives::Float32");
}

}  // namespace

Expr kernels::uniform(const Format& f, const Expr& seed, const Expr& position) {
  using Halide::cast;
  const Expr bits = random_bits<Expr>(cast<uint64_t>(seed), cast<uint64_t>(position));
  return cast(f.real, cast<int32_t>(bits)) * f.number(std::ldexp(1, -kRandomBits));
}

Expr lower_function(const FloatPolicy& policy, Math function, Halide::Type real,
                    const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  return real.is_float() ? real_function(Format(policy, real), function, a, b)
                         : integer_function(function, a, b);
}

}  // namespace halograd::internal
