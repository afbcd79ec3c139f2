// What the schedules of contractions share: the register tile, and the tasks that run it.
#pragma once

#include <functional>

#include "schedules/lowering/lowering.h"

namespace halograd::internal {

struct TileShape {
  int rows;
  int width;
};

TileShape tile_shape(const Lowering& lowering);

/// One term of the kernel's sum, which may be a pair.
Expr add_product(const Lowering& lowering, const Expr& a, const Expr& b, const Expr& sum);

/// An operand's element, by its place in the tile and by the number of the term.
using TileOperand = std::function<Expr(const Expr& lane, const Expr& row, const Expr& term)>;

struct Terms {
  Expr count;  ///< Halide makes a clean loop of it only if its formula is short and loads nothing.
  Expr most;
  /// If defined and true, only the first vector of each row is summed.
  Expr is_half = {};
  /// If given, each term prefetches the address that this gives for it.
  std::function<Expr(const Expr& term)> ahead = {};
};

/// A Func of (lane, row, `outer`...) that sums a times b in registers. It must be computed for one
/// point of `outer` at a time.
Func multiply_tile(const Lowering& lowering, TileShape shape, const std::vector<Var>& outer,
                   const Terms& terms, const TileOperand& a, const TileOperand& b);

/// `count` things in as few groups of at most `most` as will do: the size of each.
Expr even_share(const Expr& count, const Expr& most);

/// A matrix of tiles, cut into blocks.
class Blocks {
 public:
  struct Limits {
    Expr most_across;  ///< Tiles in a block.
    Expr most_down;
    Expr matrices;  ///< How many there are like this one.
    Expr terms;     ///< In each tile's sum.
  };

  /// Blocks get smaller than their limits only to keep all threads busy.
  Blocks(Lowering& lowering, const Expr& column_tiles, const Expr& row_tiles, const Limits& limits);

  [[nodiscard]] Expr first_column_tile(const Expr& task) const {
    return (goes_down_ ? task / rows_ : task) % columns_ * across;
  }
  [[nodiscard]] Expr first_row_tile(const Expr& task) const {
    return (goes_down_ ? task : task / columns_) % rows_ * down;
  }
  [[nodiscard]] Expr matrix(const Expr& task) const { return task / columns_ / rows_; }

  Expr across, down, tasks;

 private:
  bool goes_down_;
  Expr columns_, rows_;
};

/// Position `index` among whole vectors that cover `extent`. The last ones move in to fit, so
/// nothing needs a mask, and they repeat some elements.
Expr inside_vector(const Lowering& lowering, const Expr& first, const Expr& index,
                   const Expr& extent);

/// Has each of `vars` take one value wherever `func` is computed.
void one_at_a_time(Func func, const std::vector<Var>& vars);

}  // namespace halograd::internal
