// Convolutions of many groups with few channels each, which are too narrow for a matrix product.
//
// A task copies a band of the image's rows with their padding, and slides the taps over the copy.
// The lanes take groups. Or they take the positions of a row, and each group is a plane of its own.
#include "schedules/cpu/schedules.h"
#include "schedules/cpu/tiles.h"
#include "schedules/partition/convolution.h"

namespace halograd::internal {
namespace {

using Halide::RDom;

/// Where the windows lie in the band, along one axis.
struct Axis {
  Axis(Lowering& lowering, const Slide& along)
      : slide(along), positions(lowering.extent(along.position)), taps(lowering.extent(along.tap)) {
    Point anywhere;
    stride = lowering.once(lowering.index(slide.stride, anywhere));
    dilation = lowering.once(lowering.index(slide.dilation, anywhere));
    lowest = lowering.once(min(0, (taps - 1) * dilation));
    reach = lowering.once((taps - 1) * max(dilation, -dilation));
    first = lowering.once(lowest - lowering.index(slide.padding, anywhere));
  }

  [[nodiscard]] Expr span(const Expr& count) const { return (count - 1) * stride + reach + 1; }
  [[nodiscard]] Expr offset(const Expr& tap) const { return tap * dilation - lowest; }

  Slide slide;
  Expr positions, taps, stride, dilation, lowest, reach;
  Expr first;  ///< What position 0 reads first.
};

class DepthwiseSchedule {
 public:
  explicit DepthwiseSchedule(Lowering& lowering)
      : lowering_(lowering),
        lanes_(lowering.knobs().lanes),
        c_(convolution_of(lowering.kernel())),
        x_(lowering, c_.slides[0]),
        y_(lowering, c_.slides[1]),
        along_rows_(!contains(c_.groups, 0)),
        groups_(lowering.size(c_.groups)),
        channels_(max(1, lowering.size(c_.channels))),
        features_(max(1, lowering.size(c_.features))),
        planes_(along_rows_ ? groups_ : 1),
        vectors_(lowering.once(ceil_div(along_rows_ ? x_.positions : groups_, lanes_))),
        pixel_pitch_(along_rows_ ? 1 : vectors_ * lanes_),
        width_(lowering.once(along_rows_ ? ceil_div(vectors_ * lanes_ + x_.reach, lanes_) * lanes_
                                         : x_.span(x_.positions))),
        row_pitch_(lowering.once(width_ * pixel_pitch_)) {
    // With fewer, the rows that two bands share would outweigh the rest.
    constexpr int kFewestRows = 4;
    const Expr fitting =
        lowering.knobs().band_elements / max(1, row_pitch_) / channels_ / y_.stride;
    rows_ = lowering.once(even_share(y_.positions, max(kFewestRows, fitting)));
    bands_ = max(1, lowering.once(ceil_div(y_.positions, rows_)));
    height_ = lowering.once(y_.span(rows_));
    pieces_ = max(1, lowering.once(bands_ * lowering.size(c_.images)));
    const auto wide = [](const Expr& size) { return Halide::cast<int64_t>(size); };
    lowering.require(wide(width_) * pixel_pitch_ * height_ * channels_ <= Halide::Int(32).max());
  }

  void convolve() {
    // Seven sums hide the latency of their FMAs, and divide the widths that networks halve down to.
    const int tile_rows = along_rows_ ? lowering_.knobs().tile_rows : 7;
    const Expr units = pieces_ * planes_;
    const Expr each = lowering_.once(
        even_share(units, lowering_.knobs().task_elements / max(1, row_pitch_ * rows_)));
    const auto piece_of = [&](const Expr& unit) {
      return unit % bands_ + unit / bands_ / max(1, planes_) * bands_;
    };
    const auto plane_of = [&](const Expr& unit) { return unit / bands_ % max(1, planes_); };
    const Expr unit = task_ * each + turn_;
    Func band = copy_band(piece_of(unit), plane_of(unit));

    const Expr terms = lowering_.once(x_.taps * y_.taps * channels_);
    Func offsets("offsets");
    const Point tap = tap_at(row_);
    offsets(row_) = offset_of(tap);
    offsets.compute_root().bound(row_, 0, terms);
    Func weights = pack_weights(terms);

    // A tile goes down the band if its lanes go along a row, and else along a row.
    const auto in_band = [&](const Expr& row, const Expr& across, const Expr& down) {
      return along_rows_ ? std::pair(Expr(0), down * tile_rows + row)
                         : std::pair(across * tile_rows + row, down);
    };
    Func tile = multiply_tile(
        lowering_, {tile_rows, lanes_}, {vector_, across_, down_, feature_, turn_, task_},
        {terms, terms},
        [&](const Expr& lane, const Expr& row, const Expr& term) {
          const auto [x, y] = in_band(row, across_, down_);
          return read(band, lane,
                      start_of(min(x, x_.positions - 1), min(y, rows_ - 1)) + offsets(term));
        },
        [&](const Expr& lane, const Expr& /*row*/, const Expr& term) -> Expr {
          return along_rows_ ? weights(0, term, plane_of(unit), feature_)
                             : weights(lane, term, vector_, feature_);
        });

    RDom r({{0, lanes_},
            {0, tile_rows},
            {0, vectors_},
            {0, along_rows_ ? 1 : ceil_div(x_.positions, tile_rows)},
            {0, along_rows_ ? ceil_div(rows_, tile_rows) : rows_},
            {0, features_},
            {0, each},
            {0, ceil_div(units, each)}});
    const auto& [lane, row, vector, across, down, feature, turn, task] =
        std::tuple(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7]);
    const Expr own = task * each + turn;
    const auto [x, y] = in_band(row, across, down);
    Point point = point_at(piece_of(own), plane_of(own), x, y, vector, lane);
    lowering_.place(point, c_.features, feature);
    r.where(own < units);
    r.where(y < rows_in(piece_of(own)));
    r.where(point.at[x_.slide.position] < x_.positions);
    Func output = lowering_.declare_output();
    lowering_.output_at(point) =
        lowering_.result(point, tile(lane, row, vector, across, down, feature, turn, task));
    output.update()
        .allow_race_conditions()
        .vectorize(lane)
        .unroll(row)
        .parallel(task)
        .never_partition_all();
    tile.compute_at(output, vector);
    band.compute_at(output, turn);
  }

  /// A task sums some bands of one plane, for nine taps at a time.
  void sum_positions() {
    constexpr int kTaps = 9;
    constexpr int kFewestTasks = 32;
    const Expr each = lowering_.once(ceil_div(pieces_, ceil_div(kFewestTasks, max(1, planes_))));
    const Expr splits = max(1, lowering_.once(ceil_div(pieces_, max(1, each))));
    const Expr terms = max(1, lowering_.once(x_.taps * y_.taps * channels_));
    const Expr blocks = lowering_.once(ceil_div(terms, kTaps));
    const Expr columns = along_rows_ ? 1 : vectors_;
    const Expr piece = task_ % splits * each + turn_;
    Func band = copy_band(piece, task_ / splits);
    Func offsets("offsets");
    offsets(row_) = offset_of(tap_at(min(row_, terms - 1)));
    offsets.compute_root().bound(row_, 0, blocks * kTaps);

    RDom k({{0, along_rows_ ? vectors_ : x_.positions}, {0, rows_}});
    k.where(k.y < rows_in(piece));
    const Expr x = along_rows_ ? k.x * lanes_ : Expr(k.x);
    Point point = point_at(piece, task_ / splits, x, k.y, vector_, lane_);
    lowering_.place(point, c_.features, feature_);
    if (along_rows_) {
      point.guard = point.at[x_.slide.position] < x_.positions;
      point.guarded = axis_bit(x_.slide.position);
    }
    Expr slope = lowering_.value(c_.contraction.b, point);
    if (along_rows_) slope = select(point.guard, slope, 0.0F);
    const std::vector<Var> args{lane_, row_, vector_, down_, feature_, turn_, task_};
    Func tile("tile");
    tile(args) = 0.0F;
    tile(args) = lowering_.policy().multiply_add(
        read(band, lane_, start_of(x, k.y) + offsets(down_ * kTaps + row_)), slope, tile(args));
    tile.bound(lane_, 0, lanes_).bound(row_, 0, kTaps).vectorize(lane_).unroll(row_);
    tile.update()
        .reorder(lane_, row_, k.x, k.y)
        .vectorize(lane_)
        .unroll(row_)
        .never_partition_all();
    one_at_a_time(tile, {args.begin() + 2, args.end()});

    RDom turn(0, each);
    turn.where(task_ % splits * each + turn < pieces_);
    const std::vector<Var> sums{lane_, row_, vector_, down_, feature_, task_};
    const auto bounded = [&](Func func, const Expr& tasks) {
      func.compute_root().bound(lane_, 0, lanes_).bound(row_, 0, kTaps).bound(vector_, 0, columns);
      func.bound(down_, 0, blocks).bound(feature_, 0, features_).bound(task_, 0, tasks);
      func.vectorize(lane_);
      return func.update().vectorize(lane_).unroll(row_);
    };
    Func partial("partial");
    partial(sums) = Halide::undef<float>();
    partial(sums) = tile(lane_, row_, vector_, down_, feature_, turn, task_) +
                    branch(turn > 0, partial(sums), 0.0F);
    bounded(partial, splits * planes_)
        .reorder(lane_, row_, vector_, down_, feature_, turn, task_)
        .parallel(task_)
        .never_partition_all();
    tile.compute_at(partial, vector_);
    band.compute_at(partial, turn);

    const RDom split(0, splits);
    Func total("total");
    total(sums) = 0.0F;
    total(sums) += partial(lane_, row_, vector_, down_, feature_, task_ * splits + split);
    bounded(total, planes_).reorder(lane_, row_, split);

    const RDom r({{0, groups_}, {0, terms}, {0, features_}});
    Expr sum = 0.0F;
    if (along_rows_) {
      for (int lane = 0; lane < lanes_; ++lane)
        sum += total(lane, r[1] % kTaps, 0, r[1] / kTaps, r[2], r[0]);
      // The lanes past the end of a row have multiplied pixels by zero.
      sum = declining_unless_finite(sum, sum);
    } else {
      const Expr vector = r[0] / lanes_;
      sum = total(r[0] - first_group(vector), r[1] % kTaps, vector, r[1] / kTaps, r[2], 0);
    }
    Point element = tap_at(r[1]);
    lowering_.place(element, c_.groups, r[0]);
    lowering_.place(element, c_.features, r[2]);
    Func output = lowering_.declare_output();
    lowering_.output_at(element) = lowering_.result(element, sum);
    output.update().never_partition_all();
  }

 private:
  /// The last vector moves in to fit.
  [[nodiscard]] Expr first_group(const Expr& vector) const {
    return min(vector * lanes_, groups_ - lanes_);
  }
  [[nodiscard]] Expr first_row(const Expr& piece) const { return piece % bands_ * rows_; }
  [[nodiscard]] Expr rows_in(const Expr& piece) const {
    return min(rows_, y_.positions - first_row(piece));
  }

  /// The position (x, y) of a band.
  [[nodiscard]] Point point_at(const Expr& piece, const Expr& plane, const Expr& x, const Expr& y,
                               const Expr& vector, const Expr& lane) const {
    Point point;
    lowering_.place(point, c_.images, piece / bands_);
    lowering_.place(point, c_.groups, along_rows_ ? plane : first_group(vector) + lane);
    point.at[x_.slide.position] = along_rows_ ? x + vector * lanes_ + lane : x;
    point.at[y_.slide.position] = first_row(piece) + y;
    return point;
  }

  [[nodiscard]] Point tap_at(const Expr& term) const {
    Point point;
    point.at[x_.slide.tap] = term % max(1, x_.taps);
    point.at[y_.slide.tap] = term / max(1, x_.taps) % max(1, y_.taps);
    lowering_.place(point, c_.channels, term / max(1, x_.taps) / max(1, y_.taps));
    return point;
  }

  [[nodiscard]] Expr offset_of(const Point& tap) const {
    const Expr channel = tap.at.at(members(c_.channels)[0]);
    return x_.offset(tap.at.at(x_.slide.tap)) * pixel_pitch_ +
           (y_.offset(tap.at.at(y_.slide.tap)) + channel * height_) * row_pitch_;
  }

  [[nodiscard]] Expr start_of(const Expr& x, const Expr& y) const {
    return (along_rows_ ? x : x * x_.stride * pixel_pitch_) + y * y_.stride * row_pitch_;
  }

  /// The band is read as if it had one dimension.
  [[nodiscard]] Expr read(const Func& band, const Expr& lane, const Expr& offset) const {
    const Expr start = unsafe_promise_clamped(offset + vector_ * lanes_, 0, 0);
    return band(start + lane, 0, 0, 0, 0, turn_, task_);
  }

  /// A Func of (lane, vector, across, down, channel, turn, task).
  Func copy_band(const Expr& piece, const Expr& plane) {
    const Var channel("channel");
    const Expr top = first_row(piece) * y_.stride + y_.first;
    Point point;
    lowering_.place(point, c_.images, piece / bands_);
    lowering_.place(point, c_.channels, channel);
    lowering_.place(point, c_.groups, along_rows_ ? plane : first_group(vector_) + lane_);
    const std::vector<Var> args{lane_, vector_, across_, down_, channel, turn_, task_};
    Func band("band");
    if (along_rows_) {
      band(args) = 0.0F;
      const Expr left = lowering_.once(max(0, x_.first));
      const Expr right = lowering_.once(min(lowering_.extent(x_.slide.pixel), x_.first + width_));
      RDom r({{0, lanes_}, {0, ceil_div(right - left, lanes_)}, {0, height_}});
      r.where(r[1] * lanes_ + r[0] < right - left);
      r.where(top + r[2] >= 0);
      r.where(top + r[2] < lowering_.extent(y_.slide.pixel));
      point.at[x_.slide.pixel] = left + r[1] * lanes_ + r[0];
      point.at[y_.slide.pixel] = top + r[2];
      band(unsafe_promise_clamped(left - x_.first + r[1] * lanes_, 0, 0) + r[0], 0, 0, r[2],
           channel, turn_, task_) = lowering_.value(c_.image, point);
      band.update().allow_race_conditions().vectorize(r[0]).never_partition_all();
    } else {
      band(args) = lowering_.gather(
          lowering_.graph()[c_.contraction.a].args[0],
          {{x_.slide.read, across_ + x_.first}, {y_.slide.read, down_ + top}}, 0.0F, point);
    }
    band.bound(lane_, 0, lanes_)
        .bound(vector_, 0, along_rows_ ? width_ / lanes_ : vectors_)
        .bound(across_, 0, along_rows_ ? 1 : width_)
        .bound(down_, 0, height_)
        .bound(channel, 0, channels_)
        .vectorize(lane_)
        .never_partition_all();
    one_at_a_time(band, {turn_, task_});
    return band;
  }

  /// A Func of (lane, term, vector or plane, feature).
  Func pack_weights(const Expr& terms) {
    Point point = tap_at(row_);
    lowering_.place(point, c_.features, feature_);
    lowering_.place(point, c_.groups, along_rows_ ? vector_ : first_group(vector_) + lane_);
    Func weights = lowering_.packed(c_.contraction.b, "weights");
    weights(lane_, row_, vector_, feature_) = lowering_.value(c_.contraction.b, point);
    weights.compute_root()
        .bound(lane_, 0, along_rows_ ? 1 : lanes_)
        .bound(row_, 0, terms)
        .bound(vector_, 0, along_rows_ ? groups_ : vectors_)
        .bound(feature_, 0, features_)
        .reorder(lane_, vector_, row_)
        .never_partition_all();
    if (!along_rows_) weights.vectorize(lane_);
    return weights;
  }

  Lowering& lowering_;
  const int lanes_;
  const Convolution c_;
  const Axis x_, y_;
  const bool along_rows_;
  const Expr groups_, channels_, features_, planes_, vectors_, pixel_pitch_, width_, row_pitch_;
  Expr rows_, bands_, height_;
  Expr pieces_;  ///< The bands of all images, in one plane.
  const Var lane_{"lane"}, row_{"row"}, vector_{"vector"}, across_{"across"}, down_{"down"};
  const Var feature_{"feature"}, turn_{"turn"}, task_{"task"};
};

}  // namespace

void schedule_depthwise(Lowering& lowering) {
  DepthwiseSchedule schedule(lowering);
  if (convolution_of(lowering.kernel()).sums_positions) {
    schedule.sum_positions();
  } else {
    schedule.convolve();
  }
}

}  // namespace halograd::internal
