// The DSL's math functions. <halograd/dsl.h> includes this, and docs/math.md describes them.
#pragma once

namespace halograd::dsl {

class Tensor;

#define HG_UNARY(name, ...) Tensor name(const Tensor& a);
#define HG_BINARY(name, ...) Tensor name(const Tensor& a, const Tensor& b);
#include "halograd/math_primitives.def"

/// -1, 0 or 1, and 0 for NaN.
Tensor sign(const Tensor& x);

}  // namespace halograd::dsl
