// Transposed convolutions, such as the input gradient of a strided one, without their zeros.
//
// With the spread s, position q * s + r meets only every s-th tap. So each phase r is a small
// convolution of its own over the cells q, and all phases read the same pixels. The product has a
// row for each cell and a column for each phase and feature. With few features, a vector holds
// several phases, and has zeros where one of them has no tap. An infinity would turn those into
// NaN, so these kernels decline what is not finite.
#include "schedules/cpu/patches.h"
#include "schedules/cpu/schedules.h"
#include "schedules/cpu/tiles.h"
#include "schedules/partition/convolution.h"

namespace halograd::internal {
namespace {

using Halide::RDom;

/// One axis. Phase r of cell q meets pixel q + shift under the tap r - padding - shift * spread.
struct PhasedAxis {
  PhasedAxis(Lowering& lowering, const Slide& along)
      : slide(along), taps(lowering.extent(along.tap)) {
    Point anywhere;
    spread = max(1, lowering.once(lowering.index(slide.spread, anywhere)));
    padding = lowering.once(lowering.index(slide.padding, anywhere));
    cells = max(1, lowering.once(ceil_div(lowering.extent(slide.position), spread)));
    lowest = lowering.once(first_shift(0));
    shifts = lowering.once(last_shift(spread - 1) - lowest + 1);
  }

  [[nodiscard]] Expr first_shift(const Expr& phase) const {
    return ceil_div(phase - padding - (taps - 1), spread);
  }
  [[nodiscard]] Expr last_shift(const Expr& phase) const { return (phase - padding) / spread; }

  Slide slide;
  Expr taps, spread, padding, cells;
  Expr lowest, shifts;  ///< Over all phases.
};

class PhaseSchedule {
 public:
  explicit PhaseSchedule(Lowering& lowering)
      : lowering_(lowering),
        knobs_(lowering.knobs()),
        shape_(tile_shape(lowering)),
        narrow_(lowering.kernel().narrow),
        c_(convolution_of(lowering.kernel())),
        x_(lowering, c_.slides[0]),
        y_(lowering, c_.slides[1]),
        channels_(max(1, lowering.size(c_.channels))),
        features_(max(1, lowering.size(c_.features))),
        phases_(x_.spread * y_.spread),
        tiles_in_phase_(ceil_div(features_, shape_.width)),
        column_tiles_(lowering.once(narrow_ ? ceil_div(features_ * phases_, shape_.width)
                                            : tiles_in_phase_ * phases_)),
        cells_(lowering.once(x_.cells * y_.cells * lowering.size(c_.images))),
        most_terms_(lowering.once(channels_ * x_.shifts * y_.shifts)),
        image_(lowering, c_.image,
               {{x_.slide.pixel, {x_.lowest, x_.cells + x_.shifts - 1}},
                {y_.slide.pixel, {y_.lowest, y_.cells + y_.shifts - 1}}},
               0.0F) {}

  void schedule() {
    constexpr int kTaskRowTiles = 16;
    const Blocks blocks(lowering_, column_tiles_, ceil_div(cells_, shape_.rows),
                        {std::max(1, knobs_.block_columns / shape_.width), kTaskRowTiles,
                         lowering_.size(c_.groups), channels_});
    const Func reach = tabulate_reach();
    const Func panels = pack_filters(reach);
    const Func term_offsets = tabulate_terms(reach);
    Func row_offsets("row_offsets");
    Point cell = cell_at(min(blocks.first_row_tile(task_) * shape_.rows + row_, cells_ - 1),
                         blocks.matrix(task_));
    Expr offset = cell.at[x_.slide.position] * image_.stride(x_.slide.pixel) +
                  cell.at[y_.slide.position] * image_.stride(y_.slide.pixel);
    for (const int loop : members(c_.images | c_.groups))
      offset += cell.at[loop] * image_.stride(loop);
    row_offsets(row_, task_) = offset;
    row_offsets.bound(row_, 0, blocks.down * shape_.rows);

    const Expr panel = min(blocks.first_column_tile(task_) + across_, column_tiles_ - 1);
    const Var shifts("shifts");
    Func tile = multiply_tile(
        lowering_, shape_, {down_, shifts, across_, task_},
        {.count = channels_ * shifts,
         .most = most_terms_,
         .is_half = features_ - panel % tiles_in_phase_ * shape_.width <= knobs_.lanes},
        [&](const Expr& /*lane*/, const Expr& row, const Expr& term) {
          return image_.at(row_offsets(down_ * shape_.rows + row, task_) +
                           term_offsets(within(term, most_terms_), panel));
        },
        [&](const Expr& lane, const Expr& /*row*/, const Expr& term) -> Expr {
          return panels(lane, within(term, most_terms_), panel, blocks.matrix(task_));
        });

    // Each column and row of the result stands for a position, if it lies inside.
    const int lanes = narrow_ ? shape_.width : knobs_.lanes;
    RDom r({{0, lanes},
            {0, shape_.width / lanes},
            {0, shape_.rows},
            {0, blocks.down},
            {0, x_.shifts * y_.shifts + 1},
            {0, blocks.across},
            {0, blocks.tasks}});
    const auto& [lane, vector, row, down, count, across, task] =
        std::tuple(r[0], r[1], r[2], r[3], r[4], r[5], r[6]);
    const Expr column_tile = blocks.first_column_tile(task) + across;
    const Expr row_tile = blocks.first_row_tile(task) + down;
    r.where(column_tile < column_tiles_);
    // A loop finds the panel's number of shifts, so that the tile gets it as a plain variable.
    const Halide::Tuple own = reach_of(column_tile);
    r.where(count == own[1] * own[3]);
    r.where(row_tile * shape_.rows < cells_);
    r.where(row_tile * shape_.rows + row < cells_);

    Func cells("cells");
    const Expr number = blocks.first_row_tile(task_) * shape_.rows + row_;
    cells(row_, task_) = {number % x_.cells, number / x_.cells % y_.cells,
                          number / x_.cells / y_.cells};
    cells.bound(row_, 0, blocks.down * shape_.rows);
    Func columns("columns");
    const Column column = column_at(across_, lane_);
    columns(lane_, across_) = {column.feature, column.phase % x_.spread, column.phase / x_.spread};
    columns.compute_root().bound(lane_, 0, shape_.width).bound(across_, 0, column_tiles_);

    const Halide::Tuple at_cell = cells(down * shape_.rows + row, task);
    const Halide::Tuple at_column =
        columns(narrow_ ? Expr(lane) : vector * lanes, min(column_tile, column_tiles_ - 1));
    Point point;
    lowering_.place(point, c_.groups, blocks.matrix(task));
    lowering_.place(point, c_.images, within(at_cell[2], lowering_.size(c_.images)));
    lowering_.place(point, c_.features,
                    narrow_ ? within(at_column[0], features_)
                            : within(at_column[0], features_ - lanes + 1) + lane);
    r.where(narrow_ ? at_column[2] < y_.spread
                    : column_tile % tiles_in_phase_ * shape_.width + vector * lanes < features_);
    for (const auto& [axis, part] : {std::pair(x_, 0), {y_, 1}}) {
      const Expr position = at_cell[part] * axis.spread + at_column[part + 1];
      r.where(position < lowering_.extent(axis.slide.position));
      point.at[axis.slide.position] = within(position, lowering_.extent(axis.slide.position));
    }
    Func output = lowering_.declare_output();
    const Expr sum = tile(vector * lanes + lane, row, down, count, across, task);
    lowering_.output_at(point) = lowering_.result(point, declining_unless_finite(sum, sum));
    Halide::Stage stage = output.update().allow_race_conditions();
    if (!narrow_) stage.vectorize(lane).unroll(vector);
    stage.parallel(task).never_partition_all();
    tile.compute_at(output, down);
    for (Func table : {row_offsets, cells}) {
      one_at_a_time(table.compute_at(output, task), {task_});
    }
  }

 private:
  struct Column {
    Expr feature;
    Expr phase;
  };

  static Expr within(const Expr& index, const Expr& extent) {
    return unsafe_promise_clamped(index, 0, extent - 1);
  }

  [[nodiscard]] Column column_at(const Expr& tile, const Expr& lane) const {
    if (narrow_) {
      const Expr column = tile * shape_.width + lane;
      return {column % features_, column / features_};
    }
    return {inside_vector(lowering_, tile % tiles_in_phase_ * shape_.width, lane, features_),
            tile / tiles_in_phase_};
  }

  [[nodiscard]] Point cell_at(const Expr& cell, const Expr& group) const {
    Point point;
    lowering_.place(point, c_.groups, group);
    lowering_.place(point, c_.images, cell / x_.cells / y_.cells);
    point.at[x_.slide.position] = cell % x_.cells;
    point.at[y_.slide.position] = cell / x_.cells % y_.cells;
    return point;
  }

  /// For each axis, the first shift and the number of them that the panel's phases need.
  [[nodiscard]] Halide::Tuple reach_of(const Expr& panel) const {
    const Expr first = column_at(panel, 0).phase;
    const Expr last = min(column_at(panel, shape_.width - 1).phase, phases_ - 1);
    const Expr in_one_row = first / x_.spread == last / x_.spread;
    const Expr left = x_.first_shift(select(in_one_row, first % x_.spread, 0));
    const Expr right = x_.last_shift(select(in_one_row, last % x_.spread, x_.spread - 1));
    const Expr top = y_.first_shift(first / x_.spread);
    return {left, right - left + 1, top, y_.last_shift(last / x_.spread) - top + 1};
  }

  Func tabulate_reach() {
    Func reach("reach");
    reach(across_) = reach_of(across_);
    reach.compute_root().bound(across_, 0, column_tiles_);
    return reach;
  }

  /// The terms of all panels, as (channel, shift along x, shift along y, panel, `more`...).
  [[nodiscard]] RDom all_terms(const Func& reach, const Expr& channels,
                               const Halide::Region& more) const {
    RDom r(joined({{0, channels}, {0, x_.shifts}, {0, y_.shifts}, {0, column_tiles_}}, more));
    r.where(r[1] < reach(r[3])[1]);
    r.where(r[2] < reach(r[3])[3]);
    return r;
  }

  [[nodiscard]] Expr number_of(const Func& reach, const RDom& r, const Expr& channel) const {
    return within((r[2] * reach(r[3])[1] + r[1]) * channels_ + channel, most_terms_);
  }

  Func tabulate_terms(const Func& reach) {
    const RDom r = all_terms(reach, channels_, {});
    Func offsets("term_offsets");
    offsets(row_, across_) = Halide::undef<int>();
    offsets(number_of(reach, r, r[0]), r[3]) =
        r[0] * image_.stride(std::countr_zero(c_.channels)) +
        (reach(r[3])[0] + r[1] - x_.lowest) * image_.stride(x_.slide.pixel) +
        (reach(r[3])[2] + r[2] - y_.lowest) * image_.stride(y_.slide.pixel);
    offsets.compute_root().bound(row_, 0, most_terms_).bound(across_, 0, column_tiles_);
    offsets.update().never_partition_all();
    return offsets;
  }

  Func pack_filters(const Func& reach) {
    // A task reads all filters of a few channels, which lie together.
    constexpr int kTaskChannels = 16;
    const Expr tasks = max(1, lowering_.once(ceil_div(channels_, kTaskChannels)));
    RDom r = all_terms(reach, kTaskChannels, {{0, tasks * lowering_.size(c_.groups)}});
    const Expr channel = r[4] % tasks * kTaskChannels + r[0];
    const Expr group = r[4] / tasks;
    r.where(channel < channels_);
    const Column column = column_at(r[3], lane_);
    Point point;
    lowering_.place(point, c_.groups, group);
    lowering_.place(point, c_.channels, channel);
    lowering_.place(point, c_.features, column.feature);
    const std::map<int, Expr> taps{
        {x_.slide.tap, column.phase % x_.spread - x_.padding - (reach(r[3])[0] + r[1]) * x_.spread},
        {y_.slide.tap,
         column.phase / x_.spread - y_.padding - (reach(r[3])[2] + r[2]) * y_.spread}};
    Func panels("panels");
    panels(lane_, row_, across_, task_) = Halide::undef(lowering_.real());
    panels(lane_, number_of(reach, r, channel), r[3], within(group, lowering_.size(c_.groups))) =
        lowering_.gather(c_.contraction.b, taps, 0.0F, point);
    panels.compute_root()
        .bound(lane_, 0, shape_.width)
        .bound(row_, 0, most_terms_)
        .bound(across_, 0, column_tiles_)
        .bound(task_, 0, lowering_.size(c_.groups));
    Halide::Stage stage = panels.update().allow_race_conditions();
    const Var vector("vector");
    if (!narrow_) {
      stage.split(lane_, vector, lane_, knobs_.lanes)
          .reorder(lane_, vector, r[0])
          .vectorize(lane_)
          .unroll(vector);
    }
    stage.parallel(r[4]).never_partition_all();
    return panels;
  }

  Lowering& lowering_;
  const Knobs& knobs_;
  const TileShape shape_;
  const bool narrow_;
  const Convolution c_;
  const PhasedAxis x_, y_;
  const Expr channels_, features_, phases_, tiles_in_phase_, column_tiles_, cells_, most_terms_;
  const PaddedImage image_;
  const Var lane_{"lane"}, row_{"row"}, across_{"across"}, down_{"down"}, task_{"task"};
};

}  // namespace

void schedule_phases(Lowering& lowering) { PhaseSchedule(lowering).schedule(); }

}  // namespace halograd::internal
