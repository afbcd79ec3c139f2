// The kernels behind math_primitives.def. docs/math.md gives their errors.
#pragma once

#include "ops/math/format.h"

namespace halograd::internal::kernels {

using Halide::Expr;

// For f32 only.
Expr expm1(const Format& f, const Expr& x);
Expr sinh(const Format& f, const Expr& x);
Expr cosh(const Format& f, const Expr& x);
Expr tanh(const Format& f, const Expr& x);
Expr erf(const Format& f, const Expr& x);
Expr log1p(const Format& f, const Expr& x);
Expr log2(const Format& f, const Expr& x);
Expr log10(const Format& f, const Expr& x);
Expr asinh(const Format& f, const Expr& x);
Expr acosh(const Format& f, const Expr& x);
Expr atanh(const Format& f, const Expr& x);
Expr pow(const Format& f, const Expr& x, const Expr& y);
Expr sin(const Format& f, const Expr& x);
Expr cos(const Format& f, const Expr& x);
Expr tan(const Format& f, const Expr& x);
Expr asin(const Format& f, const Expr& x);
Expr acos(const Format& f, const Expr& x);
Expr atan(const Format& f, const Expr& x);
Expr atan2(const Format& f, const Expr& y, const Expr& x);
Expr fmod(const Format& f, const Expr& x, const Expr& y);

// For f32 and f64.
Expr sigmoid(const Format& f, const Expr& x);
Expr round(const Format& f, const Expr& x);
Expr floor(const Format& f, const Expr& x);
Expr uniform(const Format& f, const Expr& seed, const Expr& position);
/// Given `general`, which is pow(x, y).
Expr scalar_pow(const Format& f, const Expr& x, const Expr& y, const Expr& general);
/// Given `rest`, which is fmod(x, y).
Expr floor_divide(const Format& f, const Expr& x, const Expr& y, const Expr& rest);

// For any type.
/// Given `rest`, which is fmod(x, y).
Expr remainder(const Expr& y, const Expr& rest);

// For i64. They wrap, and a divisor of 0 counts as 1.
Expr integer_abs(const Expr& x);
Expr integer_pow(const Expr& x, const Expr& y);
/// Rounds toward zero.
Expr integer_divide(const Expr& x, const Expr& y);
Expr integer_fmod(const Expr& x, const Expr& y);
Expr integer_floor_divide(const Expr& x, const Expr& y);

}  // namespace halograd::internal::kernels
