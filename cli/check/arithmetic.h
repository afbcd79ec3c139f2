// The primitives in f64, with a running bound on the error that a correct kernel may make.
#pragma once

#include <array>

#include "cli/check/array.h"

namespace halograd::check {

class CellArithmetic {
 public:
  using Operands = std::array<Cell, 5>;

  /// For kernels that compute in `dtype`. Each choice made on real numbers changes `branches`.
  CellArithmetic(DType dtype, uint64_t& branches)
      : unit_(epsilon(dtype)), integral_(!is_floating(dtype)), branches_(branches) {}

  /// A number that the runtime computes in f64 and hands to the kernel.
  [[nodiscard]] Cell scalar(double value, internal::ValueType type) const;
  Cell map(const internal::Node& node, internal::ValueType operand_type, const Operands& operands);
  Cell sum_of_products(const internal::Node& product, const Cell* a, const Sizes& a_offsets,
                       const Cell* b, const Sizes& b_offsets);
  /// -1, 0 or 1, and 2 if either is NaN.
  int order(const Cell& a, const Cell& b);
  /// Whether rounding could put the two in the other order.
  static bool is_close(const Cell& a, const Cell& b);
  /// Whether rounding could make a tie of the two, or break one.
  static bool is_doubtful_tie(const Cell& a, const Cell& b);
  [[nodiscard]] double unit() const { return unit_; }

 private:
  [[nodiscard]] Cell rounded(double value, double inherited_error, double roundings = 1) const;
  [[nodiscard]] Cell real_map(internal::Primitive primitive, const Cell& a, const Cell& b) const;

  Cell function(const internal::Node& node, const Cell& a, const Cell& b);

  double unit_;
  bool integral_;
  uint64_t& branches_;
};

/// A sum whose terms a kernel may add in any order.
class RunningSum {
 public:
  void add(const Cell& term);
  [[nodiscard]] Cell total(double unit) const;

 private:
  Cell sum_;
  double lost_ = 0;  ///< What rounding has dropped from the sum.
  double magnitude_ = 0;
  double terms_ = 0;
  double first_ = 0;
  double repeats_of_first_ = 0;
};

}  // namespace halograd::check
