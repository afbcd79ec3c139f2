#include "ops/math/float_policy.h"

#include <cmath>

namespace halograd::internal {

using Halide::Expr;
using Halide::Target;
using Halide::Type;
using Halide::Internal::Call;

FloatPolicy::FloatPolicy(const Target& target)
    : has_fma_(target.has_feature(Target::FMA) || target.has_feature(Target::AVX2) ||
               target.has_gpu_feature() || (target.arch == Target::ARM && target.bits == 64)) {}

Target FloatPolicy::strict(const Target& target) {
  return target.with_feature(Target::StrictFloat);
}

Expr FloatPolicy::multiply_add(const Expr& a, const Expr& b, const Expr& c) const {
  if (!has_fma_ || !a.type().is_float()) return a * b + c;
  // Halide 21 has no FMA of its own. It calls this once a lane, and LLVM packs the calls again.
  const char* intrinsic = a.type().bits() == 32 ? "llvm.fma.f32" : "llvm.fma.f64";
  return pure_call(intrinsic, {a, b, c});
}

Expr FloatPolicy::pure_call(const char* name, const std::vector<Expr>& args) {
  return Call::make(args[0].type(), name, args, Call::PureExtern);
}

Expr FloatPolicy::negate(const Expr& x) {
  return x.type().is_float() ? x * constant(x.type(), -1) : -x;
}

Expr FloatPolicy::less_equal(const Expr& a, const Expr& b) {
  return a.type().is_float() ? a < b || a == b : a <= b;
}

Expr FloatPolicy::is_nan(const Expr& x) {
  return x.type().is_float() ? Halide::Internal::NE::make(x, x) : Halide::Internal::const_false();
}

Expr FloatPolicy::maximum(const Expr& a, const Expr& b) {
  return a.type().is_float() ? select(b < a || is_nan(a), a, b) : max(a, b);
}

Expr FloatPolicy::minimum(const Expr& a, const Expr& b) {
  return a.type().is_float() ? select(a < b || is_nan(a), a, b) : min(a, b);
}

Expr FloatPolicy::constant(Type type, double value) {
  if (type.is_float()) return Halide::Internal::FloatImm::make(type, value);
  if (std::isinf(value)) return value > 0 ? type.max() : type.min();
  return Halide::Internal::make_const(type, static_cast<int64_t>(value));
}

}  // namespace halograd::internal
