// Reductions through shared memory. A team of a block's threads shares the terms of one item.
#pragma once

#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {

/// The teams of one launch. Their size is a power of two that follows from the call's sizes.
class Teams {
 public:
  /// Neighbouring threads take neighbouring terms if `along_terms`, and else neighbouring items.
  /// With `may_split`, several blocks share an item if there are too few items to fill the device.
  Teams(Lowering& lowering, Items items, const Expr& terms, bool along_terms, bool may_split);

  [[nodiscard]] Grid& grid() { return grid_; }
  [[nodiscard]] const Expr& splits() const { return splits_; }
  [[nodiscard]] const Expr& turns() const { return turns_; }
  [[nodiscard]] int lanes() const { return items_.lanes(); }

  // Of the thread.
  [[nodiscard]] Point point() const { return items_.at(item()); }
  [[nodiscard]] Expr split() const;
  [[nodiscard]] Expr term(const Expr& in_turn) const;
  [[nodiscard]] Expr has_item() const { return item() < items_.count(); }
  /// True for one thread of each item.
  [[nodiscard]] Expr leads() const { return has_item() && member() == 0; }

  /// The running values with the given term added.
  using Step = std::function<std::vector<Expr>(const Halide::FuncRef& running, const Expr& term)>;
  /// The stage's values over the team's terms, in every member. A term has `term_lanes` lanes.
  std::vector<Expr> reduce(const Stage& stage, int term_lanes, const Step& step);
  /// Likewise, for the stage's own terms.
  std::vector<Expr> reduce(const Stage& stage, const Items& terms);

 private:
  [[nodiscard]] Expr item() const;
  [[nodiscard]] Expr member() const;
  /// Combines the values of `count` members, which lie `step` apart.
  Func gather(const Accumulator& accumulator, const Func& values, const Expr& first,
              const Expr& count, const Expr& step);

  Lowering& lowering_;
  Items items_;
  bool along_terms_;
  Expr member_bits_;
  Expr team_bits_;
  Expr groups_;  ///< The blocks of one split.
  Expr splits_;
  Expr turns_;
  Grid grid_;
};

/// Gives the stage its `values`, which each leader of `teams` has. If it is the last, and all
/// unwritten outputs have its loops, the leaders write those.
void deliver(Lowering& lowering, const Stage& stage, Teams& teams, const std::vector<Expr>& values,
             bool is_last);

/// Combines `partials`, over the stage's loops and then the splits, and delivers the totals.
void combine_splits(Lowering& lowering, const Stage& stage, const Func& partials,
                    const Expr& splits, bool is_last);

}  // namespace halograd::internal::gpu
