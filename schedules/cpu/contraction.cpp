// Matrix products and convolutions: result(m, n) = sum over k of a(m, k) b(k, n).
//
// A task takes a block of the result through k, a chunk at a time. It packs that chunk of `b` into
// panels as wide as the register tile, which stay in L2 while the rows of `a` pass by. Between
// chunks the sums rest in the result. The chunks depend on the sizes alone, and not on the blocks.
#include <bit>

#include "schedules/cpu/packing.h"
#include "schedules/cpu/patches.h"
#include "schedules/cpu/schedules.h"
#include "schedules/cpu/tiles.h"
#include "schedules/passes/kept_stage.h"

namespace halograd::internal {
namespace {

using Halide::RDom;

constexpr int kLongestChunk = 1024;
/// Tiles of a transposed `a` that are packed together, so that whole cache lines are read.
constexpr int kBandTiles = 8;
constexpr int kFewRows = 256;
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
    const bool windowed = a_.is<ir::Gather>();
    n_ = buffers.back().dims[0];
    m_ = merged_with_first(buffers.back(), c_.m);
    k_ = windowed ? c_.k : merged_with_first(buffers[a_.as<ir::Load>().slot], c_.k);
    batch_ = lowering.kernel().loops_of(static_cast<int>(buffers.size()) - 1) & ~n_ & ~m_;
    turns_a_ = !windowed && buffers[a_.as<ir::Load>().slot].dims[0] == m_;
    columns_ = lowering.size(n_);
    rows_ = lowering.size(m_);
    cut_into_chunks();
    // The terms' offsets come last, so that the rest of an address is the same for all of them.
    if (windowed) patches_.emplace(lowering, c_.a, std::vector{batch_, m_, k_});
  }

  void schedule() {
    Expr most_across = std::max(1, knobs_.block_columns / shape_.width);
    if (lowering_.is_kept(c_.b)) most_across = select(streams_panels(), 1, most_across);
    const Expr column_tiles = ceil_div(columns_, shape_.width);
    const Expr row_tiles = ceil_div(rows_, shape_.rows);
    const Expr tile_elements = shape_.width * shape_.rows;
    const Blocks blocks(
        lowering_, column_tiles, row_tiles,
        {most_across,
         max(1, knobs_.block_elements / tile_elements / clamp(column_tiles, 1, most_across)),
         lowering_.size(batch_) * splits_, depth_});
    const int band_tiles = turns_a_ ? kBandTiles : 1;
    Func panels = lowering_.is_kept(c_.b)
                      ? keep_panels(blocks, column_tiles)
                      : pack_panels(lowering_, in_chunk(blocks, c_.b, n_),
                                    blocks.first_column_tile(task_) * shape_.width, blocks.across,
                                    shape_.width);
    Func rows =
        turns_a_ ? pack_bands(lowering_, in_chunk(blocks, c_.a, m_),
                              blocks.first_row_tile(task_) * shape_.rows, kBandTiles * shape_.rows)
                 : list_rows(blocks);
    Func tile = multiply(blocks, panels, rows);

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

    Halide::Stage stores = sums.update().allow_race_conditions();
    if (!is_bare && epilogue_compares()) {
      const Halide::RVar vector("vector");
      const Halide::RVar inner("inner");
      stores.split(lane, vector, inner, knobs_.lanes).vectorize(inner).unroll(vector);
    } else {
      stores.vectorize(lane);
    }
    stores.unroll(row).parallel(task).never_partition_all();
    tile.compute_at(sums, across);
    if (lowering_.is_kept(c_.b)) {
      panel_start_.compute_at(sums, across);
    } else {
      panels.compute_at(sums, chunk);
    }
    rows.compute_at(sums, turns_a_ ? down : task);
    if (splits_sum_) finish_splits(sums);
  }

 private:
  /// A few rows stay in the caches, and the weights come from memory. So a task takes one panel
  /// down all rows, and meanwhile fetches the next.
  [[nodiscard]] Expr streams_panels() const {
    return lowering_.once(Halide::cast<int>(rows_ <= kFewRows && depth_ >= kFewRows / 2)) != 0;
  }

  /// LLVM packs and unpacks a mask that is wider than a vector, which takes longer than its use.
  [[nodiscard]] bool epilogue_compares() const {
    const Graph& graph = lowering_.graph();
    return std::ranges::any_of(graph.reachable({lowering_.kernel().values.back()}), [&](NodeId id) {
      return id > c_.sum && graph[id].type == ValueType::Boolean && (graph[id].axes & n_) != 0;
    });
  }

  /// All chunks are equally long. The last of a run moves in, and skips what the one before had.
  void cut_into_chunks() {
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

  /// `a` with the loops of m, or `b` with those of n.
  [[nodiscard]] ChunkOperand in_chunk(const Blocks& blocks, NodeId node, AxisSet own) const {
    const auto at = [this, &blocks, own](const Expr& position, const Expr& term) {
      return point_at(blocks.matrix(task_), {{own, position},
                                             {k_, first_term(blocks) + term},
                                             {c_.k & ~k_, chunk_ / chunks_in_run_}});
    };
    return {node, own, k_, length_, at, {chunk_, task_}};
  }

  /// All panels, as a Func of (lane, term, panel, chunk, matrix).
  Func keep_panels(const Blocks& blocks, const Expr& column_tiles) {
    const Var matrix("matrix");
    const Expr first = min(chunk_ % chunks_in_run_ * length_, run_ - length_);
    Point point = point_at(matrix, {{n_, min(across_ * shape_.width + lane_, columns_ - 1)},
                                    {k_, first + term_},
                                    {c_.k & ~k_, chunk_ / chunks_in_run_}});
    Func panels = lowering_.packed(c_.b, "panels");
    panels(lane_, term_, across_, chunk_, matrix) = lowering_.value(c_.b, point);
    panels.compute_root()
        .bound(lane_, 0, shape_.width)
        .bound(term_, 0, length_)
        .bound(across_, 0, column_tiles)
        .bound(chunk_, 0, chunks_)
        .bound(matrix, 0, batches())
        .parallel(across_)
        .never_partition_all();
    // Seeing this formula, Halide simplifies it differently for each row, and loads each again.
    const Expr panel = (batch_of(blocks.matrix(task_)) * chunks_ + chunk_) * column_tiles +
                       blocks.first_column_tile(task_) + across_;
    panel_start_(across_, chunk_, task_) = panel * length_ * shape_.width;
    one_at_a_time(panel_start_, {across_, chunk_, task_});
    // That of the task's next chunk, or else of the next task's first.
    panels_to_next_ = select(chunk_ < chunks_ - 1, column_tiles, 1 - chunk_ * column_tiles);
    return panels;
  }

  /// The rows of a block, where those past the end repeat the last one. Seeing their formulas, LLVM
  /// would step a pointer for each row of a tile.
  Func list_rows(const Blocks& blocks) {
    Func rows("rows");
    rows(lane_, task_) = min(blocks.first_row_tile(task_) * shape_.rows + lane_, rows_ - 1);
    rows.bound(lane_, 0, blocks.down * shape_.rows).never_partition_all();
    one_at_a_time(rows, {task_});
    return rows;
  }

  /// `rows` is the band of a transposed `a`, and else the list of its rows.
  Func multiply(const Blocks& blocks, const Func& panels, const Func& rows) {
    const Expr skipped = chunk_in_run(blocks) * length_ - first_term(blocks);
    const auto past_skipped = [&](const Expr& term) {
      return unsafe_promise_clamped(skipped + term, 0, length_ - 1);
    };
    const auto a = [&](const Expr& /*lane*/, const Expr& row, const Expr& term) -> Expr {
      if (turns_a_)
        return rows(in_band_ * shape_.rows + row, past_skipped(term), down_, chunk_, task_);
      const Expr m = unsafe_promise_clamped(rows(down_ * shape_.rows + row, task_), 0, rows_ - 1);
      if (patches_) {
        return patches_->at(
            {batch_of(blocks.matrix(task_)), m, first_term(blocks) + past_skipped(term)});
      }
      Point point = in_chunk(blocks, c_.a, m_).at(m, past_skipped(term));
      return lowering_.value(c_.a, point);
    };
    const auto b = [&](const Expr& lane, const Expr& /*row*/, const Expr& term) -> Expr {
      if (!lowering_.is_kept(c_.b)) return panels(lane, past_skipped(term), across_, chunk_, task_);
      const Expr start = panel_start_(across_, chunk_, task_) + past_skipped(term) * shape_.width;
      return panels(unsafe_promise_clamped(start, 0, 0) + lane, 0, 0, 0, 0);
    };
    const Expr first_column = (blocks.first_column_tile(task_) + across_) * shape_.width;
    return multiply_tile(
        lowering_, shape_, {across_, in_band_, down_, chunk_, task_},
        {.count = length_ - skipped,
         .most = length_,
         .is_half =
             is_worth_speeding_up(lowering_) ? columns_ - first_column <= knobs_.lanes : Expr(),
         .ahead = look_ahead(blocks)},
        a, b);
  }

  /// Prefetches the next rows of `a`, which are too short for the processor to follow, or the
  /// next panel that is kept.
  [[nodiscard]] std::function<Expr(const Expr&)> look_ahead(const Blocks& blocks) const {
    if (!is_worth_speeding_up(lowering_) || turns_a_) return {};
    const int bytes = lowering_.real().bytes();
    Expr start;
    Expr step;
    if (!patches_) {
      // The tiles side by side share out the rows. Each runs on into the next if they lie together.
      const Expr each = lowering_.once(ceil_div(shape_.rows, blocks.across));
      const Expr m =
          (blocks.first_row_tile(task_) + down_ + 1) * shape_.rows + across_ * each % shape_.rows;
      start = address_of(lowering_, in_chunk(blocks, c_.a, m_), m, 0);
      step = Halide::cast<int64_t>(each) * bytes;
    }
    if (lowering_.is_kept(c_.b)) {
      // The tiles above each other share out the panel.
      const Expr each = lowering_.once(ceil_div(shape_.width * bytes, blocks.down));
      const Expr next =
          panel_start_(across_, chunk_, task_) + panels_to_next_ * length_ * shape_.width;
      const Expr first =
          kept_address() + Halide::cast<int64_t>(next) * bytes + down_ * each * length_;
      start = patches_ ? first : select(streams_panels(), first, start);
      step = patches_ ? Halide::cast<int64_t>(each)
                      : select(streams_panels(), Halide::cast<int64_t>(each), step);
    }
    if (!start.defined()) return {};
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
  Func panel_start_{"panel_start"};  ///< Within the panels that are kept.
  Expr panels_to_next_;
  const Var lane_{"lane"}, term_{"term"}, across_{"across"}, in_band_{"in_band"}, down_{"down"};
  const Var chunk_{"chunk"}, task_{"task"};
};

}  // namespace

void schedule_contraction(Lowering& lowering) { ContractionSchedule(lowering).schedule(); }

}  // namespace halograd::internal
