// Each states its slope, where that is cheaper or safer than the derived one.
#include <numbers>

#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

constexpr double kRootOfHalf = 1 / std::numbers::sqrt2;
constexpr double kPeakOfNormal = std::numbers::inv_sqrtpi * kRootOfHalf;

bool is_real(const Tensor& x) { return graph()[x.node()].type == ValueType::Real; }
bool is_uniform(const Tensor& x) { return graph()[x.node()].uniform; }

}  // namespace

Tensor with_exact_tangent(const Tensor& value, const Tensor& rule) {
  const Tensor result = with_tangent(value, rule);
  current_definition().exact_rules.insert(result.node());
  return result;
}

Tensor relu(const AnyTensor& x) {
  // NaN passes through, and so does its gradient.
  const Tensor y = select(x <= 0, 0, x);
  // Stated in y, so that backward keeps the output, which the next layer keeps anyway.
  return is_real(y) && !is_uniform(y) ? with_exact_tangent(y, select(y <= 0, 0, d(x))) : y;
}

Tensor silu(const AnyTensor& x) {
  const Tensor gate = sigmoid(x);
  return with_exact_tangent(x * gate, d(x) * (gate * (1 + x * (1 - gate))));
}

Tensor gelu(const AnyTensor& x) {
  const Tensor gate = 0.5 + 0.5 * erf(kRootOfHalf * x);
  return with_exact_tangent(x * gate, d(x) * (gate + kPeakOfNormal * x * exp(-0.5 * x * x)));
}

Tensor gelu_tanh(const AnyTensor& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
  constexpr double kLinear = 4 * kPeakOfNormal, kCubic = 0.044715 * kLinear;
  const Tensor gate = sigmoid(x * (kLinear + kCubic * (x * x)));
  const Tensor steepness = kLinear + 3 * kCubic * (x * x);
  return with_exact_tangent(x * gate, d(x) * (gate + x * gate * (1 - gate) * steepness));
}

Tensor softplus(const AnyTensor& x) {
  return with_tangent(maximum(x, 0) + log1p(exp(-abs(x))), d(x) * sigmoid(x));
}

Tensor clamp(const AnyTensor& x, const Tensor& low, const Tensor& high) {
  const Tensor y = minimum(high, maximum(low, x));
  if (!is_real(x) || is_uniform(x) || !is_uniform(low) || !is_uniform(high)) return y;
  return with_tangent(y, select(x > low && x < high, d(x), 0));
}

Tensor softmax(const AnyTensor& x, const Axes& over, Where where) {
  const Tensor weights = exp(x - max(x, over, where));
  const Tensor y = weights * (1 / sum(weights, over));
  return with_exact_tangent(y, y * (d(x) - sum(y * d(x), over)));
}

Tensor log_softmax(const AnyTensor& x, const Axes& over, Where where) {
  // The maximum goes first: added to the logarithm, a large one would round it away.
  const Tensor centered = x - max(x, over, where);
  const Tensor y = centered - log(sum(exp(centered), over));
  return with_exact_tangent(y, d(x) - sum(exp(y) * d(x), over));
}

Tensor logsumexp(const AnyTensor& x, const Axes& over, Where where) {
  const Tensor largest = max(x, over, where);
  const Tensor center = select(largest == kInfinity || largest == -kInfinity, 0, largest);
  const Tensor y = log(sum(exp(x - center), over)) + center;
  return with_exact_tangent(y, sum(exp(x - y) * d(x), over));
}

Tensor detach(const AnyTensor& x) {
  if (!is_real(x) || is_uniform(x)) return x;
  return with_tangent(Tensor::from_node(current_definition().identity(x.node())), 0);
}

Tensor shift(const AnyTensor& x, const Axis& along, const Scalar& offset, const Tensor& fill,
             Where where) {
  located(where, [&] { return uniform_node(offset, "the offset of shift()"); });
  return x.at({{along, along.index() - offset}}, fill, where);
}

}  // namespace halograd::dsl
