#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

struct GroupNorm {
  explicit GroupNorm(Op& op) : n(op.axis("N")), g(op.axis("G")), c(op.axis("C")), s(op.axes("S")) {}

  [[nodiscard]] Shape image() const { return {n, g * c, s}; }

  [[nodiscard]] Input per_channel(Op& op, const std::string& name, double absent) const {
    return op.input(name, {g * c}).or_else(absent).may_be_wider();
  }

  /// Declares the arguments from `N` to `group`. ATen passes three sizes that the input tells too.
  void sizes(Op& op) const {
    for (const auto& [name, extent] :
         {std::pair("N", n.size()), {"C", size({g, c})}, {"HxW", s.size()}}) {
      const Attribute given = op.optional_integer(name).examples({2, 4});
      op.require(!given.given() || given == extent, name, "is {}, but the input has {}",
                 {given, extent});
    }
    const Scalar groups = op.integer("group").examples({1, 2, 3});
    op.require(groups > 0, "group", "must be positive, not {}", {groups});
    g.set_size(groups);
  }

  /// The mean and the reciprocal standard deviation.
  [[nodiscard]] std::pair<Tensor, Tensor> statistics(const Tensor& x, const Scalar& eps) const {
    const auto [mean, variance] = moments(x, {c, s});
    return {mean, rsqrt(variance + eps)};
  }

  static Tensor normalize(const Tensor& x, const Tensor& mean, const Tensor& rstd,
                          const Tensor& weight, const Tensor& bias) {
    const Tensor scale = rstd * weight;
    // With the terms that are constant in a plane together, backward sums each plane just twice.
    return with_tangent((x - mean) * scale + bias,
                        d(x) * scale + (x - mean) * d(scale) + (d(bias) - d(mean) * scale));
  }

  Axis n, g, c, s;
};

}  // namespace

HG_OP(native_group_norm) {
  op.aten_strides(Strides::Image);
  const GroupNorm norm(op);
  const Tensor x = op.input("input", norm.image());
  const Input weight = norm.per_channel(op, "weight", 1);
  const Tensor bias = norm.per_channel(op, "bias", 0);
  norm.sizes(op);
  const auto [mean, rstd] = norm.statistics(x, op.real("eps", 1e-5).examples({1e-5, 0.25}));
  op.output("out", GroupNorm::normalize(x, mean, rstd, weight, bias));
  op.output("mean", {norm.n, norm.g}, mean).dtype_like(weight);
  op.output("rstd", {norm.n, norm.g}, rstd).dtype_like(weight);
}

HG_OP(native_group_norm_backward) {
  op.aten_strides(Strides::Image);
  const GroupNorm norm(op);
  const Tensor g = op.input("grad_out", norm.image());
  const Input x = op.input("input", norm.image());
  const auto [mean, rstd] = norm.statistics(x, 0);
  op.known(mean, op.input("mean", {norm.n, norm.g}).may_be_wider());
  op.known(rstd, op.input("rstd", {norm.n, norm.g}).may_be_wider().domain(0.5, 2));
  const Input weight = norm.per_channel(op, "weight", 1);
  norm.sizes(op);
  const Integers mask = op.output_mask("output_mask", 3);

  const Tensor bias = op.unknown({norm.g * norm.c});
  const Tensor y = GroupNorm::normalize(x, mean, rstd, weight, bias);
  op.output("grad_input", pullback(y, g, x)).layout_like(x).only_if(mask[0]);
  op.output("grad_weight", pullback(y, g, weight)).dtype_like(weight).only_if(mask[1]);
  op.output("grad_bias", pullback(y, g, bias)).dtype_like(weight).only_if(mask[2]);
  op.composite_derivatives();
}
