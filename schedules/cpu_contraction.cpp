// Matrix products and convolutions: result(m, n) = sum over k of a(m, k) b(k, n).
//
// A task takes a block of the result through k, a chunk at a time. It packs that chunk of `b` into
// panels as wide as the register tile, which stay in L2 while the rows of `a` pass by. Between
// chunks the sums rest in the result. The chunks depend on the sizes alone, and not on the blocks.
#include <bit>

#include "schedules/patches.h"
#include "schedules/prefetch.h"
#include "schedules/stages.h"
#include "schedules/tiles.h"

namespace halograd::internal {
namespace {

using Halide::RDom;
using Halide::TailStrategy;

/// Terms that are read as one vector, when an operand is turned.
constexpr int kTurnedTerms = 8;
/// Tiles of a turned `a` that are packed together, so that whole cache lines are read.
constexpr int kBandTiles = 8;
/// The partial results of all splits together stay within this.
constexpr int kSplitElements = 1 << 20;

/// The dimension of a buffer that has the first of `loops`.
AxisSet merged_with_first(const Buffer& buffer, AxisSet loops) {
  for (const AxisSet dim : buffer.dims) {
    if (contains(dim, std::countr_zero(loops))) return dim;
  }
  return loops;
}

class ContractionSchedule {
 public:
  explicit ContractionSchedule(Lowering& lowering)
      : lowering_(lowering),
        knobs_(lowering.knobs()),
        shape_(tile_shape(lowering)),
        c_(contraction_of(lowering.kernel())),
        a_(lowering.graph()[c_.a]),
        splits_sum_(lowering.kernel().pattern == Pattern::SplitContraction) {
    const std::vector<Buffer>& buffers = lowering.kernel().kernel.buffers;
    const bool windowed = a_.kind == NodeKind::Gather;
    n_ = buffers.back().dims[0];
    m_ = merged_with_first(buffers.back(), c_.m);
    k_ = windowed ? c_.k : merged_with_first(buffers[a_.index], c_.k);
    batch_ = lowering.kernel().loops_of(static_cast<int>(buffers.size()) - 1) & ~n_ & ~m_;
    turns_a_ = !windowed && buffers[a_.index].dims[0] == m_;
    columns_ = lowering.size(n_);
    rows_ = lowering.size(m_);
    cut_into_chunks();
    // The terms' offsets come last, so that the rest of an address is the same for all of them.
    if (windowed) patches_.emplace(lowering, c_.a, std::vector{batch_, m_, k_});
  }

  void schedule() {
    const Expr most_across = std::max(1, knobs_.block_columns / shape_.width);
    const Expr column_tiles = ceil_div(columns_, shape_.width);
    const Expr row_tiles = ceil_div(rows_, shape_.rows);
    const Expr tile_elements = shape_.width * shape_.rows;
    const Blocks blocks(
        lowering_, column_tiles, row_tiles,
        {most_across,
         max(1, knobs_.block_elements / tile_elements / clamp(column_tiles, 1, most_across)),
         lowering_.size(batch_) * splits_, depth_});
    const int band_tiles = turns_a_ ? kBandTiles : 1;
    const Func panels = pack_b(blocks);
    const Func band = turns_a_ ? pack_a(blocks) : Func();
    Func tile = multiply(blocks, panels, band, band_tiles);

    RDom r({{0, shape_.width},
            {0, shape_.rows},
            {0, blocks.across},
            {0, band_tiles},
            {0, lowering_.once(ceil_div(blocks.down, band_tiles))},
            {0, chunks_each_},
            {0, blocks.tasks}});
    const auto& [lane, row, across, in_band, down, chunk, task] =
        std::tuple(r[0], r[1], r[2], r[3], r[4], r[5], r[6]);
    const Expr column_tile = blocks.first_column_tile(task) + across;
    const Expr row_tile = blocks.first_row_tile(task) + down * band_tiles + in_band;
    const Expr n = column_tile * shape_.width + lane;
    const Expr m = row_tile * shape_.rows + row;
    r.where(column_tile < column_tiles);
    r.where(row_tile < min(row_tiles, blocks.first_row_tile(task) + blocks.down));
    Func sums = lowering_.declare_output();
    if (splits_sum_) {
      r.where(chunk_of(blocks, chunk, task) < chunks_);
      sums = add_up_splits(column_tiles * shape_.width, row_tiles * shape_.rows);
    } else {
      r.where(n < columns_);
      r.where(m < rows_);
    }
    const Point point = point_at(blocks.matrix(task), {{n_, n}, {m_, m}});
    Halide::FuncRef element =
        splits_sum_ ? sums(n, m, blocks.matrix(task)) : lowering_.output_at(point);
    const Expr so_far = branch(chunk > 0, element, FloatPolicy::constant(lowering_.real(), 0));
    const Expr sum =
        wrapping(tile(lane, row, across, in_band, down, chunk, task), so_far, std::plus());
    const bool is_bare = splits_sum_ || lowering_.kernel().values.back() == c_.sum;
    element = is_bare ? sum : branch(chunk == chunks_ - 1, lowering_.result(point, sum), sum);

    sums.update()
        .allow_race_conditions()
        .vectorize(lane)
        .unroll(row)
        .parallel(task)
        .never_partition_all();
    tile.compute_at(sums, across);
    Func(panels).compute_at(sums, chunk);
    if (turns_a_) Func(band).compute_at(sums, down);
    if (splits_sum_) finish_splits(sums);
  }

 private:
  /// All chunks are equally long. The last of a run moves in, and skips what the one before had.
  void cut_into_chunks() {
    constexpr int kLongestChunk = 1024;
    const Expr runs = lowering_.size(c_.k & ~k_);
    const Expr run = select(runs == 0, 0, lowering_.size(k_));
    const Expr packed_columns =
        clamp(ceil_div(columns_, shape_.width) * shape_.width, shape_.width, knobs_.block_columns);
    const int longest = splits_sum_ || turns_a_ ? kLongestChunk / 4 : kLongestChunk;
    length_ = lowering_.once(
        min(run, even_share(run, min(knobs_.panel_elements / packed_columns, longest))));
    run_ = lowering_.once(run);
    chunks_in_run_ = max(1, lowering_.once(ceil_div(run_, max(1, length_))));
    chunks_ = lowering_.once(chunks_in_run_ * max(1, runs));
    chunks_each_ = chunks_;
    depth_ = run_ * runs;
    if (!splits_sum_) return;
    const Expr affordable =
        kSplitElements / max(1, columns_) / max(1, rows_) / max(1, lowering_.size(batch_));
    chunks_each_ = lowering_.once(ceil_div(chunks_, clamp(affordable, 1, knobs_.max_splits)));
    splits_ = lowering_.once(ceil_div(chunks_, chunks_each_));
    depth_ = chunks_each_ * length_;
  }

  [[nodiscard]] Expr chunk_of(const Blocks& blocks, const Expr& chunk, const Expr& task) const {
    return splits_sum_ ? blocks.matrix(task) / batches() * chunks_each_ + chunk : chunk;
  }
  [[nodiscard]] Expr batches() const { return max(1, lowering_.size(batch_)); }
  [[nodiscard]] Expr batch_of(const Expr& matrix) const {
    return splits_sum_ ? matrix % batches() : matrix;
  }
  [[nodiscard]] Expr chunk_in_run(const Blocks& blocks) const {
    const Expr chunk = chunk_of(blocks, chunk_, task_);
    return k_ == c_.k ? chunk : chunk % chunks_in_run_;
  }
  [[nodiscard]] Expr first_term(const Blocks& blocks) const {
    return min(chunk_in_run(blocks) * length_, run_ - length_);
  }

  [[nodiscard]] Point point_at(const Expr& matrix, const std::map<AxisSet, Expr>& flat) const {
    Point point;
    lowering_.place(point, batch_, batch_of(matrix));
    for (const auto& [loops, position] : flat) lowering_.place(point, loops, position);
    return point;
  }

  /// The point of an operand at `term` of the current chunk.
  [[nodiscard]] Point operand_at(const Blocks& blocks, AxisSet loops, const Expr& position,
                                 const Expr& term) const {
    return point_at(blocks.matrix(task_), {{loops, position},
                                           {k_, first_term(blocks) + term},
                                           {c_.k & ~k_, chunk_ / chunks_in_run_}});
  }

  /// Reads whole vectors where they fit, and masks the last.
  Expr masked(NodeId operand, Point point, AxisSet loops, const Expr& extent) {
    point.guard = point.merged.at(loops) < extent;
    point.guarded = loops;
    return lowering_.value(operand, point);
  }

  /// Columns past the end hold anything, and their results are dropped.
  Func pack_b(const Blocks& blocks) {
    const Expr n = (blocks.first_column_tile(task_) + across_) * shape_.width + lane_;
    Point clamped = operand_at(blocks, n_, min(n, columns_ - 1), term_);
    Expr value = lowering_.value(c_.b, clamped);
    const Node b = lowering_.graph()[c_.b];
    const std::vector<AxisSet> dims = b.kind == NodeKind::Load
                                          ? lowering_.kernel().kernel.buffers[b.index].dims
                                          : std::vector<AxisSet>{};
    const auto is_dense_along = [&](AxisSet loops) {
      const auto dim = std::find(dims.begin(), dims.end(), loops);
      if (dim == dims.end()) return Expr();
      return lowering_.input(b.index).dim(static_cast<int>(dim - dims.begin())).stride() == 1;
    };
    const Expr dense = is_dense_along(n_);
    if (dense.defined()) {
      value = select(dense, masked(c_.b, operand_at(blocks, n_, n, term_), n_, columns_), value);
    }
    Func panels("panels");
    panels(lane_, term_, across_, chunk_, task_) = value;
    panels.bound(lane_, 0, shape_.width)
        .bound(term_, 0, length_)
        .bound(across_, 0, blocks.across)
        .never_partition_all();
    one_at_a_time(panels, {chunk_, task_});
    if (!dense.defined()) return panels;
    panels.specialize(dense).reorder(lane_, across_, term_).vectorize(lane_);
    if (const Expr turned = is_dense_along(k_); turned.defined() && is_fast()) {
      // Halide merges the strided stores of the lanes into a transposition in registers.
      const Var terms("terms");
      panels.specialize(turned && length_ >= kTurnedTerms)
          .split(term_, terms, term_, kTurnedTerms, TailStrategy::ShiftInwards)
          .reorder(term_, lane_, terms)
          .vectorize(term_)
          .unroll(lane_);
    }
    return panels;
  }

  Func pack_a(const Blocks& blocks) {
    const int rows = kBandTiles * shape_.rows;
    const Expr m = blocks.first_row_tile(task_) * shape_.rows + down_ * rows + lane_;
    Func band("band");
    band(lane_, term_, down_, chunk_, task_) =
        masked(c_.a, operand_at(blocks, m_, m, term_), m_, rows_);
    // Lines a power of two apart would fall into few sets of the cache.
    band.bound(lane_, 0, rows)
        .bound_storage(lane_, rows + knobs_.lanes)
        .bound(term_, 0, length_)
        .vectorize(lane_)
        .never_partition_all();
    one_at_a_time(band, {down_, chunk_, task_});
    return band;
  }

  Func multiply(const Blocks& blocks, const Func& panels, const Func& band, int band_tiles) {
    const Expr skipped = chunk_in_run(blocks) * length_ - first_term(blocks);
    const auto in_chunk = [&](const Expr& term) {
      return unsafe_promise_clamped(skipped + term, 0, length_ - 1);
    };
    const auto a = [&](const Expr& /*lane*/, const Expr& row, const Expr& term) -> Expr {
      if (turns_a_) return band(in_band_ * shape_.rows + row, in_chunk(term), down_, chunk_, task_);
      // Rows past the end repeat the last one.
      const Expr row_tile = blocks.first_row_tile(task_) + down_ * band_tiles + in_band_;
      const Expr m = min(row_tile * shape_.rows + row, rows_ - 1);
      if (patches_) {
        return patches_->at(
            {batch_of(blocks.matrix(task_)), m, first_term(blocks) + in_chunk(term)});
      }
      Point point = operand_at(blocks, m_, m, in_chunk(term));
      return lowering_.value(c_.a, point);
    };
    const auto b = [&](const Expr& lane, const Expr& /*row*/, const Expr& term) -> Expr {
      return panels(lane, in_chunk(term), across_, chunk_, task_);
    };
    const Expr first_column = (blocks.first_column_tile(task_) + across_) * shape_.width;
    return multiply_tile(lowering_, shape_, {across_, in_band_, down_, chunk_, task_},
                         {.in_run = length_ - skipped,
                          .most_in_run = length_,
                          .is_half = is_fast() ? columns_ - first_column <= knobs_.lanes : Expr(),
                          .ahead = look_ahead(blocks)},
                         a, b);
  }

  /// Other types do not pay for the build time of more speed.
  [[nodiscard]] bool is_fast() const { return lowering_.real() == Halide::Float(32); }

  /// Prefetches the next rows of `a`, which are too short for the processor to follow.
  [[nodiscard]] std::function<Expr(const Expr&)> look_ahead(const Blocks& blocks) const {
    if (!is_fast() || patches_ || turns_a_) return {};
    // The tiles side by side share out the rows. Each runs on into the next if they lie together.
    const Expr each = lowering_.once(ceil_div(shape_.rows, blocks.across));
    const Expr m =
        (blocks.first_row_tile(task_) + down_ + 1) * shape_.rows + across_ * each % shape_.rows;
    const Expr start = address_in(lowering_.input(a_.index).parameter(),
                                  lowering_.position(a_.index, operand_at(blocks, m_, m, 0)));
    const Expr step = Halide::cast<int64_t>(each) * lowering_.real().bytes();
    return [start, step](const Expr& term) { return start + step * term; };
  }

  /// The sums of each split, in whole tiles.
  Func add_up_splits(const Expr& columns, const Expr& rows) {
    const Var matrix("matrix");
    Func partial("partial");
    partial(lane_, down_, matrix) = Halide::undef(lowering_.real());
    partial.compute_root()
        .bound(lane_, 0, columns)
        .bound(down_, 0, rows)
        .bound(matrix, 0, batches() * splits_)
        .bound_storage(lane_, columns)
        .bound_storage(down_, rows)
        .bound_storage(matrix, batches() * splits_);
    return partial;
  }

  void finish_splits(const Func& partial) {
    const Var matrix("matrix");
    const RDom split(0, splits_);
    Func total("total");
    total(lane_, across_, down_, matrix) = FloatPolicy::constant(lowering_.real(), 0);
    total(lane_, across_, down_, matrix) +=
        partial(across_ * shape_.width + lane_, down_, split * batches() + matrix);

    RDom r({{0, shape_.width},
            {0, ceil_div(columns_, shape_.width)},
            {0, rows_},
            {0, lowering_.size(batch_)}});
    const Expr n = r[1] * shape_.width + r[0];
    r.where(n < columns_);
    const Point point = point_at(r[3], {{n_, n}, {m_, r[2]}});
    Halide::FuncRef element = lowering_.output_at(point);
    element = lowering_.result(point, total(r[0], r[1], r[2], r[3]));
    const Func output(element.function());
    Func(output)
        .update()
        .allow_race_conditions()
        .vectorize(r[0])
        .parallel(r[2])
        .never_partition_all();
    total.compute_at(output, r[1]).bound(lane_, 0, shape_.width).vectorize(lane_);
    total.update().vectorize(lane_);
    one_at_a_time(total, {across_, down_, matrix});
  }

  Lowering& lowering_;
  const Knobs& knobs_;
  const TileShape shape_;
  const Contraction c_;
  const Node a_;
  const bool splits_sum_;
  bool turns_a_ = false;
  /// Loops that the buffers span with one dimension. The other loops of the sum count its runs.
  AxisSet n_ = 0, m_ = 0, k_ = 0;
  AxisSet batch_ = 0;
  Expr columns_, rows_, depth_, run_, length_, chunks_in_run_, chunks_, chunks_each_;
  Expr splits_ = 1;
  std::optional<Patches> patches_;
  const Var lane_{"lane"}, term_{"term"}, across_{"across"}, in_band_{"in_band"}, down_{"down"};
  const Var chunk_{"chunk"}, task_{"task"};
};

}  // namespace

void schedule_contraction(Lowering& lowering) { ContractionSchedule(lowering).schedule(); }

}  // namespace halograd::internal
