// log, and the functions that are built on it.
#include <cmath>
#include <numbers>

#include "ops/math/kernels.h"
#include "ops/math/polynomials.h"
#include "ops/math/rare_branch.h"
#include "ops/math/vector_math.h"

namespace halograd::internal {
namespace {

using Halide::cast;
using Halide::Expr;

/// The k for which x / 2^k lies between the square roots of 1/2 and 2. x must be normal.
Expr exponent_of(const Format& f, const Expr& x) {
  return (f.bits(x) - f.bits(f.number(std::sqrt(0.5)))) >> f.mantissa_bits;
}

Expr scaled_down(const Format& f, const Expr& x, const Expr& exponent) {
  return reinterpret(f.real, f.bits(x) - (exponent << f.mantissa_bits));
}

Expr as_real(const Format& f, const Expr& exponent) {
  return reinterpret(f.real, exponent + f.bits(f.rounder())) - f.rounder();
}

/// x = 2^k (1 + u), for a positive and finite x.
struct Split {
  Split(const Format& f, const Expr& x) {
    const Expr subnormal = x < f.number(std::ldexp(1, 1 - f.bias));
    const Expr normal = select(subnormal, x * f.number(std::ldexp(1, f.mantissa_bits)), x);
    const Expr exponent = exponent_of(f, normal);
    u = scaled_down(f, normal, exponent) - f.number(1);
    k = as_real(f, exponent) - select(subnormal, f.number(f.mantissa_bits), f.number(0));
  }

  Expr k;
  Expr u;
};

Expr log_of_parts(const Format& f, const Expr& k, const Expr& u) {
  // log(1 + u) = 2 atanh(s) = u - s (u - tail), which keeps the leading term exact.
  const Expr s = u / (u + f.number(2));
  const Expr square = s * s;
  std::vector<double> series;
  for (int term = 1; term <= (f.single ? 4 : 10); ++term) series.push_back(2.0 / (2 * term + 1));
  const Expr correction =
      f.fma(s, f.polynomial(series, square) * square - u, k * f.number(f.ln2_low));
  return f.fma(k, f.number(f.ln2_high), u + correction);
}

/// `usual`, or the logarithm of an x that is not both positive and finite.
Expr with_special_values(const Format& f, const Expr& x, const Expr& usual) {
  const Expr zero = f.number(0);
  const Expr special = select(x == zero, f.number(-HUGE_VAL), x < zero, f.nan(), x);
  return select(zero < x && x < f.infinity(), usual, special);
}

/// log2 of a positive and finite f32, in f64 and to about 35 bits.
Expr wide_log2(const Format& f, const Expr& x) {
  const Format wide(f.policy, Halide::Float(64));
  const auto [k, u] = Split(f, x);
  const Expr wide_u = cast<double>(u);
  return wide.fma(wide_u, wide.polynomial(polynomials::kWideLog2, wide_u), cast<double>(k));
}

/// log1p(near) while squares of x stay finite, and log(2x) beyond.
Expr inverse_hyperbolic(const Format& f, const Expr& x, const Expr& near) {
  const Expr far = 0x1p30F < x;
  return kernels::log1p(f, select(far, x, near)) +
         select(far, f.number(std::numbers::ln2), f.number(0));
}

}  // namespace

Expr vector_log(const FloatPolicy& policy, const Expr& x) {
  const Format f(policy, x.type());
  const auto [k, u] = Split(f, x);
  return with_special_values(f, x, log_of_parts(f, k, u));
}

namespace kernels {

Expr log1p(const Format& f, const Expr& x) {
  // The rounded sum gives only the exponent. u = (1 + x) / 2^k - 1 comes from x itself.
  const Expr sum = x + 1.0F;
  const Expr exponent = exponent_of(f, sum);
  const Expr u = scaled_down(f, x, exponent) + (f.power_of_two(-min(exponent, 64)) - 1.0F);
  const Expr usual = log_of_parts(f, as_real(f, exponent), u);
  return select(f.abs(x) < 0x1p-25F, x, with_special_values(f, sum, usual));
}

Expr log2(const Format& f, const Expr& x) {
  return with_special_values(f, x, cast<float>(wide_log2(f, x)));
}

Expr log10(const Format& f, const Expr& x) {
  const Expr factor = Expr(std::numbers::ln2 / std::numbers::ln10);
  return with_special_values(f, x, cast<float>(wide_log2(f, x) * factor));
}

Expr asinh(const Format& f, const Expr& x) {
  const Expr a = f.abs(x);
  const Expr near = a + a * a / (1.0F + sqrt(f.fma(a, a, f.number(1))));
  return f.flip_sign(inverse_hyperbolic(f, a, near), x);
}

Expr acosh(const Format& f, const Expr& x) {
  const Expr t = x - 1.0F;
  return select(x < 1.0F, f.nan(), inverse_hyperbolic(f, x, t + sqrt(f.fma(t, t, t + t))));
}

Expr atanh(const Format& f, const Expr& x) {
  // Below 1/2 the rounding of 1 - a is kept out of the leading term.
  const Expr a = f.abs(x);
  const Expr ratio = (a + a) / (1.0F - a);
  return f.flip_sign(0.5F * log1p(f, select(a < 0.5F, f.fma(a, ratio, a + a), ratio)), x);
}

Expr scalar_pow(const Format& f, const Expr& x, const Expr& y, const Expr& general) {
  const auto is = [&](double exponent) { return f.abs(y) == f.number(exponent); };
  const Expr one = f.number(1);
  const Expr is_negative = y < f.number(0);
  const Expr product = select(is(2), x * x, is(1), x, is(3), x * x * x, one);
  const Expr positive = rarely(is(0.5), sqrt(x), product);
  const Expr simple = rarely(is_negative, one / positive, positive);
  const Expr is_simple = is(0) || is(0.5) || is(1) || is(2) || y == f.number(3);
  return rarely(!is_simple, general, simple);
}

Expr pow(const Format& f, const Expr& x, const Expr& y) {
  // f64 carries the 8 more bits that the exponent's integer part takes from y log2(x).
  const Format wide(f.policy, Halide::Float(64));
  const Expr a = f.abs(x);
  const Expr logarithm = select(0.0F < a && a < f.infinity(), wide_log2(f, a),
                                cast<double>(select(a == 0.0F, f.number(-HUGE_VAL), a)));
  const Expr t = wide.at_most(wide.at_least(cast<double>(y) * logarithm, -200), 200);
  const Expr shifted = t + wide.rounder();
  const Expr r = t - (shifted - wide.rounder());
  const Expr power = wide.fma(r, wide.polynomial(polynomials::kWideExp2, r), wide.number(1)) *
                     wide.power_of_two(wide.rounded_integer(shifted));
  const Expr magnitude = select(y == 0.0F || a == 1.0F, 1.0F, cast<float>(power));

  const Expr is_whole = round(f, y) == y;
  const Expr is_odd = is_whole && !(round(f, y * 0.5F) == y * 0.5F);
  const Expr has_no_real_root = x < 0.0F && a < f.infinity() && !is_whole;
  return select(has_no_real_root, f.nan(), is_odd, f.flip_sign(magnitude, x), magnitude);
}

}  // namespace kernels
}  // namespace halograd::internal
