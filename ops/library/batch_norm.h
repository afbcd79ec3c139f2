// What batch norm's forward and backward ops share.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

struct BatchNorm {
  explicit BatchNorm(Op& op) : n(op.axis("N")), c(op.axis("C")), s(op.axes("S")) {}

  [[nodiscard]] Shape image() const { return {n, c, s}; }

  /// A vector with an entry for each channel.
  [[nodiscard]] Input per_channel(Op& op, const std::string& name, double absent) const {
    return op.input(name, {c}).or_else(absent).may_be_wider();
  }

  /// ATen sums these in f64, so the sum of the squares may be far beyond f32.
  [[nodiscard]] Moments statistics(const Tensor& x) const { return moments(x, {n, s}, 0x1p-16); }

  static Tensor normalize(const Tensor& x, const Tensor& mean, const Tensor& rstd,
                          const Tensor& weight, const Tensor& bias) {
    return (x - mean) * (rstd * weight) + bias;
  }

  Axis n, c, s;
};

}  // namespace halograd::dsl
