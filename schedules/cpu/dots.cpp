// A contraction with a few rows, as of one token by a model's weights. Packing `b` would cost more
// than its products, so each of its columns is read where it lies, along the sum.
#include "schedules/cpu/schedules.h"
#include "schedules/cpu/tiles.h"
#include "schedules/passes/prefetch.h"

namespace halograd::internal {
namespace {

class DotsSchedule {
 public:
  explicit DotsSchedule(Lowering& lowering)
      : lowering_(lowering),
        c_(contraction_of(lowering.kernel())),
        lanes_(lowering.knobs().lanes),
        tile_rows_(lowering.kernel().narrow ? 1 : kTileRows),
        tile_columns_(lowering.kernel().narrow ? kTileRows : lowering.knobs().dot_columns),
        rows_(lowering.size(c_.m)),
        columns_(lowering.size(c_.n)) {
    for (const int loop : members(c_.k & ~axis_bit(0))) {
      if (lowering.kernel().kernel.loops[loop].fixed != 0) unrolled_ = loop;
    }
    runs_ = c_.k & ~axis_bit(0) & ~(unrolled_ == kNone ? 0 : axis_bit(unrolled_));
  }

  void schedule() {
    tile_(lane_, row_, column_, down_, across_) = FloatPolicy::constant(lowering_.real(), 0);
    tile_.bound(lane_, 0, lanes_).bound(row_, 0, tile_rows_).bound(column_, 0, tile_columns_);
    tile_.vectorize(lane_).unroll(row_).unroll(column_);
    const Expr whole = lowering_.once(lowering_.extent(0) / lanes_);
    const Expr runs = lowering_.size(runs_);
    add_terms(0, whole, runs, false);
    add_terms(whole, 1, select(lowering_.extent(0) % lanes_ == 0, 0, runs), true);

    Func sums("sums");
    sums(row_, column_, down_, across_) = sum_of_lanes(0, lanes_);
    sums.bound(row_, 0, tile_rows_).bound(column_, 0, tile_columns_).unroll(row_).unroll(column_);

    const Expr tiles = ceil_div(columns_, tile_columns_);
    const Expr each =
        lowering_.once(max(1, kTaskTerms / tile_columns_ / max(1, rows_ * lowering_.size(c_.k))));
    Halide::RDom r({{0, tile_rows_},
                    {0, tile_columns_},
                    {0, ceil_div(rows_, tile_rows_)},
                    {0, each},
                    {0, lowering_.once(ceil_div(tiles, each))}});
    const Expr across = r[4] * each + r[3];
    const Expr m = r[2] * tile_rows_ + r[0];
    const Expr n = across * tile_columns_ + r[1];
    r.where(across < tiles);
    r.where(m < rows_);
    r.where(n < columns_);
    Point point;
    lowering_.place(point, c_.m, m);
    lowering_.place(point, c_.n, n);
    Func output = lowering_.declare_output();
    lowering_.output_at(point) = lowering_.result(point, sums(r[0], r[1], r[2], across));
    output.update().allow_race_conditions().parallel(r[4]).never_partition_all();
    for (Func func : {tile_, sums}) one_at_a_time(func.compute_at(output, r[2]), {down_, across_});
  }

 private:
  static constexpr int kTileRows = 4;
  static constexpr int kTilesAhead = 2;
  static constexpr int kLineBytes = 64;
  static constexpr int kTaskTerms = 1 << 15;

  [[nodiscard]] Expr sum_of_lanes(int first, int count) const {
    if (count == 1) return tile_(first, row_, column_, down_, across_);
    return sum_of_lanes(first, count / 2) + sum_of_lanes(first + count / 2, count / 2);
  }

  /// Rows and columns past the end repeat the last one.
  [[nodiscard]] Point point_at(const Expr& vector, const Expr& run, bool overhangs) const {
    Point point;
    point.at[0] = vector * lanes_ + lane_;
    lowering_.place(point, runs_, run);
    lowering_.place(point, c_.m, min(down_ * tile_rows_ + row_, rows_ - 1));
    lowering_.place(point, c_.n, min(across_ * tile_columns_ + column_, columns_ - 1));
    if (overhangs) {
      point.guard = point.at[0] < lowering_.extent(0);
      point.guarded = axis_bit(0);
    }
    return point;
  }

  void add_terms(const Expr& first, const Expr& vectors, const Expr& runs, bool overhangs) {
    const int turns = unrolled_ == kNone ? 1 : lowering_.kernel().kernel.loops[unrolled_].fixed;
    const Halide::RDom k({{0, turns}, {0, vectors}, {0, runs}});
    Point point = point_at(first + k[1], k[2], overhangs);
    if (unrolled_ != kNone) point.at[unrolled_] = k[0];

    // LLVM cannot merge equal loads that branch on their dtype, so each has a Func.
    std::vector<std::pair<Func, bool>> loads;
    for (const NodeId id : lowering_.graph().reachable({c_.b})) {
      const Node node = lowering_.graph()[id];
      if (!node.is<ir::Load>() || (unrolled_ != kNone && contains(node.axes, unrolled_))) continue;
      const bool is_vector = contains(node.axes, 0);
      const Func& loaded = loads.emplace_back(load(id, is_vector, overhangs), is_vector).first;
      point.memo[id] = is_vector ? loaded(lane_, column_, first + k[1], k[2], across_)
                                 : loaded(0, column_, 0, k[2], across_);
    }
    Halide::FuncRef sum = tile_(lane_, row_, column_, down_, across_);
    const Expr next =
        add_product(lowering_, lowering_.value(c_.a, point), lowering_.value(c_.b, point), sum);
    sum = overhangs ? select(point.guard, next, sum) : next;
    tile_.update(tile_.num_update_definitions() - 1)
        .reorder(lane_, column_, row_, k[0], k[1], k[2])
        .vectorize(lane_)
        .unroll(column_)
        .unroll(row_)
        .unroll(k[0])
        .never_partition_all();
    for (auto& [loaded, is_vector] : loads) loaded.compute_at(tile_, k[is_vector ? 1 : 2]);
  }

  /// Of a later tile, in the order of memory: to follow each of its columns takes a third longer.
  [[nodiscard]] Expr with_prefetches(int buffer, const Expr& vector, const Expr& run,
                                     const Expr& value) const {
    const auto address = [&](const Expr& column, const Expr& at_run, const Expr& term) {
      Point point;
      point.at[0] = term;
      lowering_.place(point, runs_, at_run);
      lowering_.place(point, c_.n, column);
      return lowering_.address(buffer, lowering_.position(buffer, point));
    };
    const Expr origin = address(0, 0, 0);
    const Expr vector_bytes = address(0, 0, lanes_) - origin;
    const Expr last_term = address(0, lowering_.size(runs_) - 1, lowering_.extent(0) - 1);
    const Expr has_gaps = address(1, 0, 0) - last_term > kLineBytes;
    const Expr passed = address(0, run, vector * lanes_) - origin;
    const Expr tile = address((across_ + kTilesAhead) * tile_columns_, 0, 0);
    return after_prefetch(tile + passed * select(has_gaps, 1, tile_columns_) +
                              column_ * select(has_gaps, address(1, 0, 0) - origin, vector_bytes),
                          value);
  }

  Func load(NodeId id, bool is_vector, bool overhangs) {
    const Var vector("vector");
    const Var run("run");
    Point point = point_at(vector, run, overhangs);
    Expr value = lowering_.value(id, point);
    if (is_vector && !overhangs)
      value = with_prefetches(lowering_.graph()[id].as<ir::Load>().slot, vector, run, value);
    Func loaded("loaded");
    loaded(lane_, column_, vector, run, across_) = value;
    loaded.bound(lane_, 0, is_vector ? lanes_ : 1).bound(column_, 0, tile_columns_).unroll(column_);
    if (is_vector) loaded.vectorize(lane_);
    one_at_a_time(loaded, {vector, run, across_});
    return loaded;
  }

  Lowering& lowering_;
  const Contraction c_;
  const int lanes_, tile_rows_, tile_columns_;
  const Expr rows_, columns_;
  int unrolled_ = kNone;  ///< A loop of the sum whose extent the op fixes.
  AxisSet runs_ = 0;      ///< Its other loops, but for the innermost.
  Func tile_{"tile"};
  const Var lane_{"lane"}, row_{"row"}, column_{"column"}, down_{"down"}, across_{"across"};
};

}  // namespace

void schedule_dots(Lowering& lowering) { DotsSchedule(lowering).schedule(); }

}  // namespace halograd::internal
