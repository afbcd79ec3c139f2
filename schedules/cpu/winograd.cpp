// Convolutions of 3 x 3 taps by Winograd's F(2 x 2, 3 x 3), which takes 16 products for 36.
//
// The image is cut into overlapping squares of 4 x 4 pixels, each for 2 x 2 positions. Squares and
// filters are transformed, and each of the 16 entries is then a matrix product over the channels.
// The transforms would turn an infinity into NaN, so these kernels decline what is not finite. They
// also mix the taps of a filter, and decline where one tap must not feel what another one meets.
#include "schedules/cpu/schedules.h"
#include "schedules/cpu/tiles.h"
#include "schedules/partition/convolution.h"

namespace halograd::internal {
namespace {

using Halide::RDom;
using Matrix = std::vector<std::vector<float>>;
using Square = std::function<Expr(int column, int row)>;

constexpr int kSide = 4;
constexpr int kEntries = kSide * kSide;
constexpr int kTaps = 3;
constexpr int kStep = 2;

Matrix from_pixels() { return {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}; }
Matrix from_taps() { return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}; }
Matrix from_positions() { return {{1, 0}, {1, 1}, {1, -1}, {0, -1}}; }

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix[0].size());
  for (const std::vector<float>& row : matrix) {
    for (size_t column = 0; column < row.size(); ++column) result[column].push_back(row[column]);
  }
  return result;
}

Expr declining_if(const Expr& condition, const Expr& value) {
  return declining_unless_finite(select(condition, value.type().max(), 0.0F), value);
}

Expr combination(const std::vector<float>& weights, const std::function<Expr(int)>& term) {
  Expr sum;
  // Positive terms go first, which spares a negation.
  for (const bool positive : {true, false}) {
    for (int index = 0; index < static_cast<int>(weights.size()); ++index) {
      const float weight = positive ? weights[index] : -weights[index];
      if (weight <= 0) continue;
      const Expr scaled = weight == 1 ? term(index) : term(index) * weight;
      if (!sum.defined()) {
        sum = positive ? scaled : FloatPolicy::negate(scaled);
      } else {
        sum = positive ? sum + scaled : sum - scaled;
      }
    }
  }
  return sum;
}

/// `matrix` applied along both axes of a square: all entries of the result, row after row.
std::vector<Expr> transform(const Matrix& matrix, const Square& square) {
  std::vector<Expr> entries;
  for (const std::vector<float>& down : matrix) {
    for (const std::vector<float>& across : matrix) {
      entries.push_back(combination(down, [&](int row) {
        return combination(across, [&](int column) { return square(column, row); });
      }));
    }
  }
  return entries;
}

class WinogradSchedule {
 public:
  explicit WinogradSchedule(Lowering& lowering)
      : lowering_(lowering),
        knobs_(lowering.knobs()),
        shape_(tile_shape(lowering)),
        c_(convolution_of(lowering.kernel())),
        channels_(lowering.size(c_.channels)),
        features_(lowering.size(c_.features)),
        squares_across_(max(1, ceil_div(lowering.extent(c_.slides[0].position), kStep))),
        squares_down_(max(1, ceil_div(lowering.extent(c_.slides[1].position), kStep))),
        squares_(lowering.once(squares_across_ * squares_down_ * lowering.size(c_.images))) {}

  /// A task transforms some squares, multiplies them by all filters of a block, and transforms
  /// the products back, all in cache.
  void convolve() {
    const Expr column_tiles = ceil_div(features_, shape_.width);
    // Filters that do not fit the cache are read again for each task, so it takes more squares.
    const Expr most_rows = clamp(min(channels_, 1024) * min(features_, 1024) / 128,
                                 knobs_.winograd_rows / 2, knobs_.winograd_rows);
    const Blocks blocks(
        lowering_, column_tiles, ceil_div(squares_, shape_.rows),
        {std::max(1, knobs_.block_columns / shape_.width), max(1, most_rows / shape_.rows),
         lowering_.size(c_.groups), channels_ * kEntries});
    const Expr rows = blocks.down * shape_.rows;
    const Expr columns = blocks.across * shape_.width;
    const auto first_square = [&](const Expr& task) {
      return blocks.first_row_tile(task) * shape_.rows;
    };

    const Func filters = transform_filters(column_tiles);
    Func image = transform_image(vector_, min(first_square(task_) + square_, squares_ - 1),
                                 blocks.matrix(task_), {task_}, channels_, rows);
    // Seeing their formulas, LLVM would step a pointer for each row of a tile.
    Func listed("listed");
    listed(square_) = square_;
    listed.compute_root().bound(square_, 0, rows);
    const Expr panel = min(blocks.first_column_tile(task_) + across_, column_tiles - 1);
    Func tile = multiply_tile(
        lowering_, shape_, {down_, across_, entry_, task_},
        {.count = channels_,
         .most = channels_,
         .is_half = features_ - panel * shape_.width <= knobs_.lanes},
        [&](const Expr& /*lane*/, const Expr& row, const Expr& channel) -> Expr {
          return image(channel,
                       unsafe_promise_clamped(listed(down_ * shape_.rows + row), 0, rows - 1),
                       entry_, task_);
        },
        [&](const Expr& lane, const Expr& /*row*/, const Expr& channel) -> Expr {
          return filters(lane, channel, panel, entry_, blocks.matrix(task_));
        });
    Func products("products");
    products(vector_, square_, entry_, task_) =
        tile(vector_ % shape_.width, square_ % shape_.rows, square_ / shape_.rows,
             vector_ / shape_.width, entry_, task_);
    in_tiles(products, columns, rows);
    products.bound_storage(square_, rows + 1);
    one_at_a_time(products, {task_});
    tile.compute_at(products, down_);

    Func results("results");
    const std::vector<Expr> values = transform(transposed(from_positions()), [&](int x, int y) {
      return products(across_ * knobs_.lanes + lane_, square_, y * kSide + x, task_);
    });
    results(lane_, entry_, across_, square_, task_) = mux(entry_, values);
    in_registers(results, kStep * kStep, {across_, square_, task_});

    RDom r({{0, knobs_.lanes},
            {0, kStep * kStep},
            {0, columns / knobs_.lanes},
            {0, rows},
            {0, blocks.tasks}});
    const auto& [lane, entry, vector, square, task] = std::tuple(r[0], r[1], r[2], r[3], r[4]);
    const Expr first_feature =
        blocks.first_column_tile(task) * shape_.width + vector * knobs_.lanes;
    r.where(first_feature < features_);
    r.where(first_square(task) + square < squares_);
    Point point =
        point_at(first_square(task) + square, blocks.matrix(task), entry % kStep, entry / kStep);
    lowering_.place(point, c_.features, min(first_feature, features_ - knobs_.lanes) + lane);
    for (const Slide& slide : c_.slides) {
      r.where(point.at[slide.position] < lowering_.extent(slide.position));
    }
    Func output = lowering_.declare_output();
    const Expr sum = results(lane, entry, vector, square, task);
    lowering_.output_at(point) = lowering_.result(point, declining_unless_finite(sum, sum));
    output.update()
        .allow_race_conditions()
        .vectorize(lane)
        .unroll(entry)
        .parallel(task)
        .never_partition_all();
    results.compute_at(output, vector);
    products.compute_at(output, task);
    image.compute_at(output, task);
  }

  /// The sum runs over the squares. A task takes a share of them for one block of the filter.
  void sum_positions() {
    constexpr int kFewestTasks = 32;
    const int block = knobs_.winograd_block;
    // Rather one block that is a little too wide than two that overlap.
    const Expr column_tiles = ceil_div(channels_, shape_.width);
    const int most_across = std::max(1, block / shape_.width);
    const Expr across = lowering_.once(even_share(
        column_tiles, select(column_tiles < 2 * most_across, column_tiles, most_across)));
    // Rows are transformed in vectors and multiplied in tiles.
    const Expr vectors_down = lowering_.once(
        even_share(ceil_div(features_, knobs_.lanes), std::max(1, block / knobs_.lanes)));
    const Expr down = ceil_div(vectors_down * knobs_.lanes, shape_.rows);
    const Expr columns = across * shape_.width;
    const Expr rows = vectors_down * knobs_.lanes;
    const Expr column_blocks = max(1, lowering_.once(ceil_div(channels_, columns)));
    const Expr row_blocks = max(1, lowering_.once(ceil_div(features_, rows)));
    const Expr blocks =
        max(1, lowering_.once(column_blocks * row_blocks * lowering_.size(c_.groups)));
    const Expr length = lowering_.once(even_share(squares_, knobs_.winograd_depth));
    const Expr chunks = lowering_.once(ceil_div(squares_, length));
    const Expr chunks_each =
        lowering_.once(ceil_div(chunks, clamp(kFewestTasks / blocks, 1, max(1, chunks / 4))));
    const Expr splits = lowering_.once(ceil_div(chunks, chunks_each));
    const auto first_channel = [&](const Expr& task) { return task % column_blocks * columns; };
    const auto first_feature = [&](const Expr& task) {
      return task / column_blocks % row_blocks * rows;
    };
    const auto group = [&](const Expr& task) { return task % blocks / column_blocks / row_blocks; };
    const auto first_square = [&](const Expr& chunk, const Expr& task) {
      return (task / blocks * chunks_each + chunk) * length;
    };

    const Expr square = min(first_square(chunk_, task_) + square_, squares_ - 1);
    Func image = transform_image(inside_vector(lowering_, first_channel(task_), vector_, channels_),
                                 square, group(task_), {chunk_, task_}, columns, length);
    Func slopes =
        transform_positions(inside_vector(lowering_, first_feature(task_), vector_, features_),
                            square, group(task_), rows, length);
    Func tile = multiply_tile(
        lowering_, shape_, {down_, across_, entry_, chunk_, task_},
        {.count = min(length, squares_ - first_square(chunk_, task_)),
         .most = length,
         .is_half = channels_ - first_channel(task_) - across_ * shape_.width <= knobs_.lanes},
        [&](const Expr& /*lane*/, const Expr& row, const Expr& term) -> Expr {
          const Expr feature = down_ * shape_.rows + row;
          return slopes(knobs_.lanes % shape_.rows == 0 ? feature : min(feature, rows - 1), term,
                        entry_, chunk_, task_);
        },
        [&](const Expr& lane, const Expr& /*row*/, const Expr& term) -> Expr {
          return image(across_ * shape_.width + lane, term, entry_, chunk_, task_);
        });

    RDom chunk(0, chunks_each);
    chunk.where(first_square(chunk, task_) < squares_);
    Func sums("sums");
    sums(vector_, square_, entry_, task_) = Halide::undef(lowering_.real());
    sums(vector_, square_, entry_, task_) =
        tile(vector_ % shape_.width, square_ % shape_.rows, square_ / shape_.rows,
             vector_ / shape_.width, entry_, chunk, task_) +
        branch(chunk > 0, sums(vector_, square_, entry_, task_), 0.0F);
    sums.bound(vector_, 0, columns)
        .bound(square_, 0, down * shape_.rows)
        .bound(entry_, 0, kEntries)
        .bound_storage(square_, down * shape_.rows + 1);
    one_at_a_time(sums, {task_});
    split_into_tiles(sums.update()).reorder(lane_, row_, down_, across_, entry_, chunk);
    tile.compute_at(sums, down_);
    image.compute_at(sums, chunk);
    slopes.compute_at(sums, chunk);

    Func partial("partial");
    partial(vector_, entry_, square_, task_) =
        mux(entry_, transform(transposed(from_taps()), [&](int x, int y) -> Expr {
              return sums(vector_, square_, y * kSide + x, task_);
            }));
    partial.compute_root()
        .bound(vector_, 0, columns)
        .bound(entry_, 0, kTaps * kTaps)
        .bound(square_, 0, rows)
        .bound(task_, 0, blocks * splits)
        .split(vector_, vector_, lane_, knobs_.lanes, Halide::TailStrategy::RoundUp)
        .reorder(lane_, entry_, vector_)
        .vectorize(lane_)
        .unroll(entry_)
        .parallel(task_)
        .never_partition_all();
    sums.compute_at(partial, task_);

    const RDom split(0, splits);
    Func total("total");
    total(lane_, across_, entry_, square_, task_) =
        zero_unless_lopsided(partial, columns, rows, blocks, splits)(task_);
    total(lane_, across_, entry_, square_, task_) +=
        partial(across_ * knobs_.lanes + lane_, entry_, square_, split * blocks + task_);
    total.bound(lane_, 0, knobs_.lanes).vectorize(lane_).update().vectorize(lane_);
    one_at_a_time(total, {across_, entry_, square_, task_});

    RDom r({{0, knobs_.lanes},
            {0, columns / knobs_.lanes},
            {0, kTaps * kTaps},
            {0, rows},
            {0, blocks}});
    r.where(first_channel(r[4]) + r[1] * knobs_.lanes < channels_);
    Point point;
    lowering_.place(point, c_.groups, group(r[4]));
    lowering_.place(
        point, c_.channels,
        min(first_channel(r[4]) + r[1] * knobs_.lanes, channels_ - knobs_.lanes) + r[0]);
    lowering_.place(point, c_.features,
                    inside_vector(lowering_, first_feature(r[4]), r[3], features_));
    place_taps(point, r[2] % kTaps, r[2] / kTaps);
    Func output = lowering_.declare_output();
    const Expr sum = total(r[0], r[1], r[2], r[3], r[4]);
    lowering_.output_at(point) = lowering_.result(point, declining_unless_finite(sum, sum));
    output.update().allow_race_conditions().vectorize(r[0]).parallel(r[4]).never_partition_all();
    total.compute_at(output, r[1]);
  }

 private:
  [[nodiscard]] Expr scalar(NodeId id) const {
    Point anywhere;
    return lowering_.once(lowering_.index(id, anywhere));
  }

  /// By block. Each tap's gradient has the rounding errors of the largest, so this declines if all
  /// of one tap's are far smaller, as they are where it misses a huge pixel that the others meet.
  Func zero_unless_lopsided(const Func& partial, const Expr& columns, const Expr& rows,
                            const Expr& blocks, const Expr& splits) const {
    constexpr float kLargestRatio = 256;
    const RDom r({{0, columns / knobs_.lanes}, {0, rows}, {0, splits}});
    Func peaks("peaks");
    peaks(lane_, entry_, task_) = 0.0F;
    peaks(lane_, entry_, task_) =
        max(peaks(lane_, entry_, task_),
            abs(partial(r[0] * knobs_.lanes + lane_, entry_, r[1], r[2] * blocks + task_)));
    peaks.bound(lane_, 0, knobs_.lanes).bound(entry_, 0, kTaps * kTaps).vectorize(lane_);
    peaks.update().reorder(lane_, r[0], entry_, r[1], r[2]).vectorize(lane_).never_partition_all();

    const RDom lane(0, knobs_.lanes);
    const RDom tap(0, kTaps * kTaps);
    Func of_tap("of_tap");
    of_tap(entry_, task_) = maximum(peaks(lane, entry_, task_));
    Func verdict("verdict");
    verdict(task_) = declining_if(
        minimum(of_tap(tap, task_)) * kLargestRatio < maximum(of_tap(tap, task_)), 0.0F);
    verdict.compute_root().bound(task_, 0, blocks).parallel(task_);
    peaks.compute_at(verdict, task_);
    of_tap.compute_at(verdict, task_);
    return verdict;
  }

  /// The position (x, y) of a square.
  [[nodiscard]] Point point_at(const Expr& square, const Expr& group, const Expr& x,
                               const Expr& y) const {
    Point point;
    lowering_.place(point, c_.groups, group);
    lowering_.place(point, c_.images, square / squares_across_ / squares_down_);
    point.at[c_.slides[0].position] = square % squares_across_ * kStep + x;
    point.at[c_.slides[1].position] = square / squares_across_ % squares_down_ * kStep + y;
    return point;
  }

  /// The taps over pixel (x, y) of a window. A dilation of -1 mirrors them.
  void place_taps(Point& point, const Expr& x, const Expr& y) const {
    for (const auto& [slide, pixel] : {std::pair(c_.slides[0], x), {c_.slides[1], y}}) {
      point.at[slide.tap] = select(scalar(slide.dilation) < 0, kTaps - 1 - pixel, pixel);
    }
  }

  /// Schedules a Func of (lane, entry, `outer`...).
  void in_registers(Func func, int entries, const std::vector<Var>& outer) const {
    func.bound(lane_, 0, knobs_.lanes).bound(entry_, 0, entries).vectorize(lane_).unroll(entry_);
    one_at_a_time(func, outer);
  }

  /// A Func of (vector, square, entry, `outer`...) that transforms squares of `side` elements.
  Func transform_squares(const std::string& name, const Matrix& matrix, const Expr& element,
                         const std::vector<Var>& outer, const Expr& width, const Expr& squares) {
    const int side = static_cast<int>(matrix[0].size());
    Func loaded("loaded");
    loaded(joined({vector_, entry_, square_}, outer)) = element;
    Func result(name);
    result(joined({vector_, square_, entry_}, outer)) =
        mux(entry_, transform(matrix, [&](int x, int y) -> Expr {
              return loaded(joined({vector_, y * side + x, square_}, as_exprs(outer)));
            }));
    // One more row keeps the entries out of each other's sets of the cache.
    result.bound(vector_, 0, width)
        .bound(square_, 0, squares)
        .bound(entry_, 0, kEntries)
        .bound_storage(vector_, ceil_div(width, knobs_.lanes) * knobs_.lanes)
        .bound_storage(square_, squares + 1)
        .split(vector_, across_, lane_, knobs_.lanes,
               width.same_as(channels_) ? Halide::TailStrategy::ShiftInwards
                                        : Halide::TailStrategy::RoundUp)
        .reorder(lane_, entry_, across_, square_)
        .vectorize(lane_)
        .unroll(entry_)
        .never_partition_all();
    one_at_a_time(result, outer);
    loaded.compute_at(result, across_)
        .bound_extent(vector_, knobs_.lanes)
        .bound(entry_, 0, side * side)
        .vectorize(vector_)
        .unroll(entry_);
    one_at_a_time(loaded, joined({square_}, outer));
    return result;
  }

  Func transform_image(const Expr& channel, const Expr& square, const Expr& group,
                       const std::vector<Var>& outer, const Expr& width, const Expr& squares) {
    Point point = point_at(square, group, entry_ % kSide, entry_ / kSide);
    lowering_.place(point, c_.channels, channel);
    std::map<int, Expr> pixels;
    for (const Slide& slide : c_.slides) {
      const Expr before = scalar(slide.padding) + select(scalar(slide.dilation) < 0, kTaps - 1, 0);
      pixels[slide.pixel] = point.at[slide.position] - lowering_.once(before);
    }
    return transform_squares("image", from_pixels(),
                             lowering_.gather(c_.image, pixels, 0.0F, point), outer, width,
                             squares);
  }

  Func transform_positions(const Expr& feature, const Expr& square, const Expr& group,
                           const Expr& width, const Expr& squares) {
    Point point = point_at(square, group, entry_ % kStep, entry_ / kStep);
    lowering_.place(point, c_.features, feature);
    std::map<int, Expr> positions;
    for (const Slide& slide : c_.slides) positions[slide.position] = point.at[slide.position];
    return transform_squares("slopes", from_positions(),
                             lowering_.gather(c_.contraction.b, positions, 0.0F, point),
                             {chunk_, task_}, width, squares);
  }

  /// Panels of (lane, channel, panel, entry, group).
  Func transform_filters(const Expr& panels) {
    constexpr int kTaskChannels = 16;
    const Var channel("channel");
    const Var group("group");
    Func filters = lowering_.packed(c_.contraction.b, "filters");
    Point point;
    lowering_.place(point, c_.groups, group);
    lowering_.place(point, c_.channels, channel);
    lowering_.place(point, c_.features,
                    inside_vector(lowering_, across_ * shape_.width, vector_, features_));
    const auto tap = [&](int x, int y) {
      Point at = point;
      place_taps(at, x, y);
      return lowering_.value(c_.contraction.b, at);
    };
    Expr some_zero = never();
    Expr all_zero = always();
    for (int index = 0; index < kTaps * kTaps; ++index) {
      const Expr is_zero = tap(index % kTaps, index / kTaps) == 0.0F;
      some_zero = some_zero || is_zero;
      all_zero = all_zero && is_zero;
    }
    std::vector<Expr> entries = transform(from_taps(), tap);
    // A tap of zero, as in a masked filter, hides its pixel only if no other tap's product has it.
    entries[0] = declining_if(some_zero && !all_zero, entries[0]);
    filters(vector_, channel, across_, entry_, group) = mux(entry_, entries);
    filters.compute_root()
        .bound(vector_, 0, shape_.width)
        .bound(channel, 0, channels_)
        .bound(across_, 0, panels)
        .bound(entry_, 0, kEntries)
        .bound(group, 0, lowering_.size(c_.groups))
        .split(vector_, vector_, lane_, knobs_.lanes)
        .split(channel, down_, channel, kTaskChannels, Halide::TailStrategy::GuardWithIf)
        .reorder(lane_, entry_, vector_, channel, across_, down_, group)
        .vectorize(lane_)
        .unroll(entry_);
    fuse_into_tasks(filters, {down_, group}, task_);
    filters.never_partition_all();
    return filters;
  }

  Halide::Stage split_into_tiles(Halide::Stage stage) const {
    return stage.split(vector_, across_, lane_, shape_.width, Halide::TailStrategy::RoundUp)
        .split(square_, down_, row_, shape_.rows, Halide::TailStrategy::RoundUp)
        .reorder(lane_, row_, down_, across_)
        .vectorize(lane_)
        .unroll(row_)
        .never_partition_all();
  }

  void in_tiles(Func func, const Expr& columns, const Expr& rows) const {
    func.bound(vector_, 0, columns).bound(square_, 0, rows).bound(entry_, 0, kEntries);
    split_into_tiles(func);
  }

  Lowering& lowering_;
  const Knobs& knobs_;
  const TileShape shape_;
  const Convolution c_;
  const Expr channels_, features_, squares_across_, squares_down_, squares_;
  const Var lane_{"lane"}, row_{"row"}, vector_{"vector"}, square_{"square"}, entry_{"entry"};
  const Var across_{"across"}, down_{"down"}, chunk_{"chunk"}, task_{"task"};
};

/// Leaves every call to the step's plain form.
void decline_at_once(Lowering& lowering) {
  Func output = lowering.declare_output();
  const Expr infinity = lowering.real().max();
  output(std::vector<Expr>(output.dimensions(), 0)) = declining_unless_finite(infinity, infinity);
  output.update().unscheduled();
}

}  // namespace

void schedule_winograd(Lowering& lowering) {
  if (lowering.knobs().algorithm == 1) return decline_at_once(lowering);
  WinogradSchedule schedule(lowering);
  if (convolution_of(lowering.kernel()).sums_positions) {
    schedule.sum_positions();
  } else {
    schedule.convolve();
  }
}

}  // namespace halograd::internal
