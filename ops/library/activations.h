// What the activations share.
#pragma once

#include "pointwise.h"

namespace halograd::dsl {

/// The first two arguments of ATen's backward ops.
inline std::pair<Input, Input> gradient_and(Op& op, const std::string& name, const Axis& s) {
  op.promotes();
  op.composite_derivatives();
  return {op.input("grad_output", {s}).broadcasts(), op.input(name, {s}).broadcasts()};
}

inline std::pair<Input, Input> gradient_and_self(Op& op) {
  return gradient_and(op, "self", op.axes("S"));
}

/// Declares the argument `approximate`.
inline Tensor gelu(Op& op, const Tensor& x) {
  return op.choice("approximate", {"none", "tanh"}, "none") == "none" ? gelu(x) : gelu_tanh(x);
}

}  // namespace halograd::dsl
