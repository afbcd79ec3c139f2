#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

using internal::Math;

Tensor apply(Math function, const std::vector<int>& operands) {
  if (function == Math::pow || function == Math::scalar_pow)
    function = graph()[operands[1]].uniform ? Math::scalar_pow : Math::pow;
  return Tensor::from_node(graph().function(function, operands));
}

}  // namespace

#define HG_UNARY(name, ...) \
  Tensor name(const Tensor& a) { return apply(Math::name, {a.node()}); }
#define HG_BINARY(name, ...) \
  Tensor name(const Tensor& a, const Tensor& b) { return apply(Math::name, {a.node(), b.node()}); }
#include "halograd/math_primitives.def"

Tensor sign(const Tensor& x) { return to_real(x > 0) - to_real(x < 0); }

}  // namespace halograd::dsl
