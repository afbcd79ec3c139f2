// The floating-point policy: IEEE special values, no reassociation, and FMA where we ask for it.
//
// Kernels are built with Halide's strict_float target feature, which keeps every operation as it is
// written. These functions mend what that leaves wrong, and bring FMA back.
#pragma once

#include "Halide.h"

namespace halograd::internal {

class FloatPolicy {
 public:
  explicit FloatPolicy(const Halide::Target& target);

  /// `target` with the features that the policy needs.
  static Halide::Target strict(const Halide::Target& target);

  [[nodiscard]] bool has_fma() const { return has_fma_; }
  /// a * b + c, rounded once on targets that have FMA.
  [[nodiscard]] Halide::Expr multiply_add(const Halide::Expr& a, const Halide::Expr& b,
                                          const Halide::Expr& c) const;

  /// A call of libm or of LLVM, with the type of its first argument.
  static Halide::Expr pure_call(const char* name, const std::vector<Halide::Expr>& args);
  /// Halide's `-x` is `0 - x`, which loses the sign of zero.
  static Halide::Expr negate(const Halide::Expr& x);
  /// Halide's `<=` is true for NaN on x86.
  static Halide::Expr less_equal(const Halide::Expr& a, const Halide::Expr& b);
  static Halide::Expr is_nan(const Halide::Expr& x);
  /// NaN wins.
  static Halide::Expr maximum(const Halide::Expr& a, const Halide::Expr& b);
  static Halide::Expr minimum(const Halide::Expr& a, const Halide::Expr& b);
  /// Keeps infinity and the sign of zero; saturates if `type` is an integer.
  static Halide::Expr constant(Halide::Type type, double value);

 private:
  bool has_fma_;
};

}  // namespace halograd::internal
