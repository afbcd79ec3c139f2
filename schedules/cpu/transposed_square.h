// Transposes a square as wide as a vector, by rounds that interleave pairs of rows. The rounds go
// through L1: given all of them in registers, LLVM merges the shuffles into far worse ones.
#pragma once

#include <vector>

#include "Halide.h"

namespace halograd::internal {

class TransposedSquare {
 public:
  /// `square` is a Func of (lane, row, `outer`...) that is inlined. `side` is a power of two.
  TransposedSquare(const Halide::Func& square, int side);

  /// An element of the result. Its stage must vectorize a whole row.
  [[nodiscard]] Halide::Expr at(const Halide::Expr& lane, const Halide::Expr& row,
                                const std::vector<Halide::Expr>& outer) const;

  /// The level must fix each of `outer`.
  void compute_at(const Halide::LoopLevel& level);

 private:
  int side_;
  Halide::Func last_;
  std::vector<Halide::Func> rounds_;
};

}  // namespace halograd::internal
