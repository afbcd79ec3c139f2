#include "schedules/cpu/tiles.h"

#include "schedules/passes/paired_products.h"
#include "schedules/passes/prefetch.h"

namespace halograd::internal {

TileShape tile_shape(const Lowering& lowering) {
  const Knobs& knobs = lowering.knobs();
  return {knobs.tile_rows, knobs.lanes * (lowering.kernel().narrow ? 1 : knobs.tile_vectors)};
}

Expr add_product(const Lowering& lowering, const Expr& a, const Expr& b, const Expr& sum) {
  return lowering.kernel().kernel.paired != 0 ? add_pairs(a, b, sum)
                                              : lowering.policy().multiply_add(a, b, sum);
}

Func multiply_tile(const Lowering& lowering, TileShape shape, const std::vector<Var>& outer,
                   const Terms& terms, const TileOperand& a, const TileOperand& b) {
  const Var lane("lane");
  const Var row("row");
  const std::vector<Var> args = joined({lane, row}, outer);
  Func tile("tile");
  tile(args) = FloatPolicy::constant(lowering.real(), 0);
  // One wide vector a row: given two narrow ones, LLVM orders the FMAs so that registers spill.
  tile.bound(lane, 0, shape.width).bound(row, 0, shape.rows).vectorize(lane).unroll(row);
  one_at_a_time(tile, outer);

  const auto add_terms = [&](int width, const Expr& when, const Expr& first, const Expr& turns,
                             const Expr& most, int each) {
    Halide::RDom k({{0, width}, {0, each}, {0, most}});
    k.where(k[2] < turns);
    k.where(when);
    const Expr term = first + k[2] * each + k[1];
    Expr factor = a(k[0], row, term);
    if (terms.ahead) factor = branch(row == 0, after_prefetch(terms.ahead(term), factor), factor);
    Halide::FuncRef sum = tile(joined({k[0], row}, as_exprs(outer)));
    sum = add_product(lowering, factor, b(k[0], row, term), sum);
    tile.update(tile.num_update_definitions() - 1)
        .allow_race_conditions()
        .reorder(k[0], row, k[1], k[2])
        .vectorize(k[0])
        .unroll(row)
        .unroll(k[1])
        .never_partition_all();
  };
  const int lanes = lowering.knobs().lanes;
  const bool halves = terms.is_half.defined() && shape.width > lanes;
  const Expr whole = halves ? !terms.is_half : Halide::cast<bool>(1);
  // Unrolled, a narrow tile's loads are hoisted until its sums spill.
  const int unroll = lowering.kernel().narrow ? 1 : lowering.knobs().depth_unroll;
  add_terms(shape.width, whole, 0, terms.count / unroll, terms.most / unroll, unroll);
  if (unroll > 1) {
    add_terms(shape.width, whole, terms.count / unroll * unroll, terms.count % unroll, unroll - 1,
              1);
  }
  if (halves) add_terms(lanes, terms.is_half, 0, terms.count, terms.most, 1);
  return tile;
}

Expr even_share(const Expr& count, const Expr& most) {
  return max(1, ceil_div(count, max(1, ceil_div(count, max(1, most)))));
}

Blocks::Blocks(Lowering& lowering, const Expr& column_tiles, const Expr& row_tiles,
               const Limits& limits)
    : goes_down_(lowering.knobs().block_order == 1) {
  // Of a tile's loop. A thread with fewer to do costs more than it saves.
  constexpr float kFewestTurns = 1024;
  // Among this many tasks for each thread, one more or less hardly matters.
  constexpr int kManyTasks = 8;
  const TileShape shape = tile_shape(lowering);
  const Expr columns = lowering.once(max(1, ceil_div(column_tiles, limits.most_across)));
  const Expr rows = lowering.once(max(1, ceil_div(row_tiles, limits.most_down)));
  const Expr matrices = lowering.once(max(1, limits.matrices));
  const Expr turns = Halide::cast<float>(column_tiles) * row_tiles * matrices * limits.terms;
  const Expr threads = lowering.once(
      Halide::cast<int>(clamp(turns / kFewestTurns, 1, Halide::cast<float>(lowering.threads()))));
  const Expr fewest = columns * rows * matrices;
  const Expr wanted = lowering.once(
      select(fewest < kManyTasks * threads, ceil_div(fewest, threads) * threads, fewest));
  const Expr is_tall = row_tiles / rows * shape.rows >= column_tiles / columns * shape.width;
  across = lowering.once(
      max(1, ceil_div(column_tiles, select(is_tall, columns, ceil_div(wanted, rows * matrices)))));
  down = lowering.once(
      max(1, ceil_div(row_tiles, select(is_tall, ceil_div(wanted, columns * matrices), rows))));
  columns_ = max(1, lowering.once(ceil_div(column_tiles, across)));
  rows_ = max(1, lowering.once(ceil_div(row_tiles, down)));
  tasks = lowering.once(columns_ * rows_ * limits.matrices);
}

Expr inside_vector(const Lowering& lowering, const Expr& first, const Expr& index,
                   const Expr& extent) {
  const int lanes = lowering.knobs().lanes;
  return min(first + index / lanes * lanes, extent - lanes) + index % lanes;
}

void one_at_a_time(Func func, const std::vector<Var>& vars) {
  for (const Var& var : vars) func.bound_extent(var, 1);
}

}  // namespace halograd::internal
