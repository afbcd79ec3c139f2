// A sum of exp(x - max(x)), or of powers of x - mean(x), seems to need a second pass over memory.
// Instead each block takes it about a pivot of its own, while it is in cache, and the blocks' sums
// are then moved to the true center.
#pragma once

#include <optional>
#include <vector>

#include "schedules/lowering/stages.h"

namespace halograd::internal {

class Recentering {
 public:
  /// Looks among `stages` for such sums about a center that `first` gives.
  static std::optional<Recentering> find(Lowering& lowering, const Stage& first,
                                         const std::vector<Stage>& stages);

  [[nodiscard]] const Stage& stage() const { return *second_; }

  /// Defines pivot() from the first stage's results for blocks of `count` terms. Until
  /// provide_totals(), the stage that is returned sums about it.
  Stage about_pivot(const Func& first, const Expr& count);
  [[nodiscard]] const Func& pivot() const { return pivot_; }
  /// All that a block leaves behind.
  [[nodiscard]] Func joined_partials(const Func& first, const Func& second) const;
  /// Has later expressions read both stages. `partials` has `counts` blocks.
  void provide_totals(const Func& partials, const std::vector<Expr>& counts);

 private:
  Recentering(Lowering& lowering, const Stage& first, const Stage& second, NodeId offset,
              size_t source)
      : lowering_(&lowering), first_(&first), second_(&second), offset_(offset), source_(source) {}

  /// `sums` about a pivot that lies `shift` above the center, as sums about the center.
  [[nodiscard]] std::vector<Expr> moved(const std::vector<Expr>& sums, const Expr& shift) const;

  Lowering* lowering_;
  const Stage* first_;
  const Stage* second_;
  NodeId offset_;  ///< x minus the center.
  size_t source_;  ///< Which of the first stage's nodes gives the center.
  Func pivot_{"pivot"};
  Expr count_;
};

}  // namespace halograd::internal
