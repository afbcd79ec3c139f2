// Common functions, stated in the DSL. <halograd/dsl.h> includes this.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// Any tensor. It takes a conversion, so a function of your own with one of these names goes first.
struct AnyTensor : Tensor {
  AnyTensor(const Tensor& tensor) : Tensor(tensor) {}
};

Tensor relu(const AnyTensor& x);
Tensor silu(const AnyTensor& x);
Tensor gelu(const AnyTensor& x);
/// ATen's approximation of gelu() by tanh.
Tensor gelu_tanh(const AnyTensor& x);
/// log(1 + exp(x)), which does not overflow.
Tensor softplus(const AnyTensor& x);
/// As in ATen, a tie with a Scalar stops the gradient, and one with a tensor shares it.
Tensor clamp(const AnyTensor& x, const Tensor& low, const Tensor& high);

Tensor softmax(const AnyTensor& x, const Axes& over, Where where = {});
Tensor log_softmax(const AnyTensor& x, const Axes& over, Where where = {});
Tensor logsumexp(const AnyTensor& x, const Axes& over, Where where = {});

/// The same values, with no derivative.
Tensor detach(const AnyTensor& x);
/// `x` moved by `offset` positions toward the end of `along`, with `fill` behind it.
Tensor shift(const AnyTensor& x, const Axis& along, const Scalar& offset, const Tensor& fill = 0,
             Where where = {});

}  // namespace halograd::dsl
