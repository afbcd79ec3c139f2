#include "schedules/cpu/packing.h"

#include "schedules/cpu/tiles.h"
#include "schedules/cpu/transposed_square.h"
#include "schedules/lowering/stages.h"
#include "schedules/passes/prefetch.h"

namespace halograd::internal {
namespace {

using Halide::RDom;

/// A lane of the `width` positions from `first` on, masked at the end. It prefetches those of a
/// later term, as the stretches are too short for the processor to follow.
Expr read_stretch(Lowering& lowering, const ChunkOperand& operand, const Expr& first, int width,
                  const Expr& lane, const Expr& term) {
  constexpr int kLineBytes = 64;
  constexpr int kTermsAhead = 16;
  Point point = operand.at(first + lane, term);
  point.guard = first + lane < lowering.size(operand.own);
  point.guarded = operand.own;
  Expr value = lowering.value(operand.node, point);
  if (!is_worth_speeding_up(lowering)) return value;
  const Expr start = address_of(lowering, operand, first, term + kTermsAhead);
  for (int bytes = 0; bytes < width * lowering.real().bytes(); bytes += kLineBytes) {
    value = after_prefetch(start + bytes, value);
  }
  return value;
}

/// One of up to three stages fills the panels. Each has a parallel loop of one turn or none, which
/// makes it a function of its own, and leaves the registers to the tile's loop.
class PanelPacker {
 public:
  PanelPacker(Lowering& lowering, const ChunkOperand& operand, Expr first, Expr count, int width)
      : lowering_(lowering),
        operand_(operand),
        first_(std::move(first)),
        count_(std::move(count)),
        width_(width) {}

  Func pack() {
    panels_(joined({lane_, term_, panel_}, operand_.outer)) = Halide::undef(lowering_.real());
    panels_.bound(lane_, 0, width_).bound(term_, 0, operand_.length).bound(panel_, 0, count_);
    one_at_a_time(panels_, operand_.outer);
    if (const Expr dense = is_dense_along(operand_.own); dense.defined()) by_stretches(dense);
    if (const Expr dense = is_dense_along(operand_.summed);
        dense.defined() && is_worth_speeding_up(lowering_)) {
      by_squares(dense);
    }
    const RDom r({{0, width_}, {0, operand_.length}, {0, count_}, turn_if(left_)});
    Point point = operand_.at(clamped_position(r[2], r[0]), r[1]);
    fill(r, {r[0], r[1], r[2]}, lowering_.value(operand_.node, point));
    return panels_;
  }

 private:
  /// Undefined if the operand is computed, or spans the loops with no one dimension.
  [[nodiscard]] Expr is_dense_along(AxisSet loops) const {
    const Node node = lowering_.graph()[operand_.node];
    if (!node.is<ir::Load>()) return {};
    const std::vector<AxisSet>& dims =
        lowering_.kernel().kernel.buffers[node.as<ir::Load>().slot].dims;
    const auto dim = std::ranges::find(dims, loops);
    if (dim == dims.end()) return {};
    return lowering_.input(node.as<ir::Load>().slot)
               .dim(static_cast<int>(dim - dims.begin()))
               .stride() == 1;
  }

  Halide::Range turn_if(const Expr& fits) {
    const Expr hidden_one = lowering_.once(min(lowering_.threads(), 1));
    const Expr turns = select(left_ && fits, hidden_one, 0);
    left_ = left_ && !fits;
    return {0, turns};
  }

  [[nodiscard]] Expr clamped_position(const Expr& panel, const Expr& lane) const {
    return min(first_ + panel * width_ + lane, lowering_.size(operand_.own) - 1);
  }

  [[nodiscard]] std::vector<Expr> with_outer(const std::vector<Expr>& inner) const {
    return joined(inner, as_exprs(operand_.outer));
  }

  Halide::Stage fill(const RDom& r, const std::vector<Expr>& at, const Expr& value) {
    panels_(with_outer(at)) = value;
    Halide::Stage stage = panels_.update(panels_.num_update_definitions() - 1);
    return stage.allow_race_conditions().parallel(r[r.dimensions() - 1]).never_partition_all();
  }

  void by_stretches(const Expr& dense) {
    const RDom r({{0, width_}, {0, count_}, {0, operand_.length}, turn_if(dense)});
    const Expr value =
        read_stretch(lowering_, operand_, first_ + r[1] * width_, width_, r[0], r[2]);
    fill(r, {r[0], r[2], r[1]}, value).specialize(dense).vectorize(r[0]);
  }

  /// The last square moves in to fit.
  void by_squares(const Expr& dense) {
    constexpr int kSquaresAhead = 4;
    const int side = lowering_.knobs().lanes;
    const Expr length = operand_.length;
    const auto top = [&](const Expr& down) { return min(down * side, length - side); };
    const Var line("line");
    const Var vector("vector");
    Point point = operand_.at(clamped_position(panel_, vector * side + line), top(term_) + lane_);
    Func square("square");
    square(joined({lane_, line, term_, vector, panel_}, operand_.outer)) =
        lowering_.value(operand_.node, point);
    TransposedSquare transposed_square(square, side);

    const Expr squares = max(1, lowering_.once(ceil_div(length, side)));
    const RDom r({{0, side},
                  {0, side},
                  {0, squares},
                  {0, width_ / side},
                  {0, count_},
                  turn_if(dense && length >= side)});
    const auto& [lane, row, down, across, panel] = std::tuple(r[0], r[1], r[2], r[3], r[4]);
    // At the end of these positions, it looks ahead to the start of the next.
    const Expr ahead = down + kSquaresAhead;
    const Expr wraps = select(ahead >= squares, 1, 0);
    const Expr later =
        address_of(lowering_, operand_, clamped_position(panel, (across + wraps) * side + row),
                   (ahead - wraps * squares) * side);
    const Halide::RVar rows("rows");
    const Halide::RVar in_turn("in_turn");
    fill(r, {across * side + lane, unsafe_promise_clamped(top(down) + row, 0, length - 1), panel},
         after_prefetch(later, transposed_square.at(lane, row, with_outer({down, across, panel}))))
        .specialize(dense)
        .vectorize(lane)
        .split(row, rows, in_turn, std::min(4, side))
        .unroll(in_turn);
    transposed_square.compute_at(Halide::LoopLevel(panels_, down));
  }

  Lowering& lowering_;
  const ChunkOperand& operand_;
  const Expr first_, count_;
  const int width_;
  Func panels_{"panels"};
  Expr left_ = Halide::cast<bool>(1);  ///< No stage so far does the work.
  const Var lane_{"lane"}, term_{"term"}, panel_{"panel"};
};

}  // namespace

Func pack_panels(Lowering& lowering, const ChunkOperand& operand, const Expr& first,
                 const Expr& count, int width) {
  return PanelPacker(lowering, operand, first, count, width).pack();
}

Func pack_bands(Lowering& lowering, const ChunkOperand& operand, const Expr& first, int width) {
  const Var lane("lane");
  const Var term("term");
  const Var panel("panel");
  Func bands("bands");
  bands(joined({lane, term, panel}, operand.outer)) =
      read_stretch(lowering, operand, first + panel * width, width, lane, term);
  // Lines a power of two apart would fall into few sets of the cache.
  bands.bound(lane, 0, width)
      .bound_storage(lane, width + lowering.knobs().lanes)
      .bound(term, 0, operand.length)
      .vectorize(lane)
      .never_partition_all();
  one_at_a_time(bands, joined({panel}, operand.outer));
  return bands;
}

Expr address_of(const Lowering& lowering, const ChunkOperand& operand, const Expr& position,
                const Expr& term) {
  const int buffer = lowering.graph()[operand.node].as<ir::Load>().slot;
  return lowering.address(buffer, lowering.position(buffer, operand.at(position, term)));
}

}  // namespace halograd::internal
