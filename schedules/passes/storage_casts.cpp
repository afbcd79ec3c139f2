#include "schedules/passes/storage_casts.h"

#include <cmath>

namespace halograd::internal {
namespace {

using Halide::Expr;

/// Halide's own 16-bit casts turn some NaNs into numbers, unless they are one instruction.
class StorageCasts {
 public:
  StorageCasts(int lanes, const Halide::Target& target)
      : u16_(Halide::UInt(16, lanes)),
        u32_(Halide::UInt(32, lanes)),
        f16_(Halide::Float(16, lanes)),
        f32_(Halide::Float(32, lanes)),
        has_f16_(target.has_feature(Halide::Target::F16C)) {}

  [[nodiscard]] Expr from_bf16(const Expr& bits) const {
    return reinterpret(f32_, cast(u32_, bits) << 16);
  }

  [[nodiscard]] Expr to_bf16(const Expr& x) const {
    const Expr bits = reinterpret(u32_, x);
    const Expr nearest_even = bits + u32(0x7FFF) + ((bits >> 16) & 1);
    const Expr is_nan =
        reinterpret(Halide::Int(32, u32_.lanes()), bits & u32(0x7FFFFFFF)) > 0x7F800000;
    return cast(u16_, select(is_nan, bits | u32(0x400000), nearest_even) >> 16);
  }

  [[nodiscard]] Expr from_f16(const Expr& half) const {
    if (has_f16_) return cast(f32_, reinterpret(f16_, half));
    const Expr bits = cast(u32_, half);
    const Expr magnitude = bits & u32(0x7FFF);
    const Expr subnormal =
        cast(f32_, cast(Halide::Int(32, u32_.lanes()), magnitude)) * std::ldexp(1.0F, -24);
    const Expr rebias = select(magnitude >= u32(0x7C00), u32(224U << 23), u32(112U << 23));
    const Expr wide =
        select(magnitude < u32(0x400), reinterpret(u32_, subnormal), (magnitude << 13) + rebias);
    return reinterpret(f32_, wide | ((bits & u32(0x8000)) << 16));
  }

  [[nodiscard]] Expr to_f16(const Expr& x) const {
    if (has_f16_) return reinterpret(u16_, cast(f16_, x));
    const Expr bits = reinterpret(u32_, x);
    const Expr magnitude = bits & u32(0x7FFFFFFF);
    // Beside 0.5, one unit in the last place is the smallest f16, so the addition does the
    // rounding.
    const Expr subnormal = reinterpret(u32_, reinterpret(f32_, magnitude) + 0.5F) - u32(126U << 23);
    const Expr normal = (magnitude - u32(112U << 23) + u32(0xFFF) + ((magnitude >> 13) & 1)) >> 13;
    const Expr half = select(magnitude > u32(0x7F800000), u32(0x7E00), magnitude < u32(113U << 23),
                             subnormal, min(normal, u32(0x7C00)));
    return cast(u16_, half | ((bits >> 16) & u32(0x8000)));
  }

 private:
  [[nodiscard]] Expr u32(uint32_t value) const {
    return Halide::Internal::make_const(u32_, uint64_t{value});
  }

  Halide::Type u16_, u32_, f16_, f32_;
  bool has_f16_;
};

}  // namespace

Halide::Type storage_type_of(DType dtype) {
  const int bits = static_cast<int>(element_size(dtype)) * 8;
  if (dtype == DType::F32 || dtype == DType::F64) return Halide::Float(bits);
  const bool is_signed = !is_floating(dtype) && dtype != DType::Bool && dtype != DType::U8;
  return is_signed ? Halide::Int(bits) : Halide::UInt(bits);
}

Expr cast_stored(const Expr& x, DType from, DType to, const Halide::Target& target) {
  const int lanes = x.type().lanes();
  const StorageCasts casts(lanes, target);
  const Halide::Type result = storage_type_of(to).with_lanes(lanes);
  if (from == to) return x;
  if (from == DType::BF16) return casts.from_bf16(x);
  if (from == DType::F16) return casts.from_f16(x);
  if (to == DType::BF16) return casts.to_bf16(x);
  if (to == DType::F16) return casts.to_f16(x);
  if (to == DType::Bool) return cast(result, x != Halide::Internal::make_zero(x.type()));
  if (from == DType::Bool) return cast(result, min(x, Halide::Internal::make_one(x.type())));
  // Through unsigned, since narrowing a signed integer is undefined in Halide if it overflows.
  if (from == DType::I64 && !is_floating(to))
    return reinterpret(result, cast(Halide::UInt(result.bits(), lanes), x));
  return cast(result, x);
}

}  // namespace halograd::internal
