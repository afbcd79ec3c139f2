#include "schedules/cpu/transposed_square.h"

#include "schedules/cpu/tiles.h"
#include "schedules/lowering/stages.h"

namespace halograd::internal {

TransposedSquare::TransposedSquare(const Func& square, int side) : side_(side), last_(square) {
  const std::vector<Var> args = square.args();
  const std::vector<Var> outer(args.begin() + 2, args.end());
  const Var& lane = args[0];
  const Var& row = args[1];
  const Var in_turn("in_turn");
  for (int width = 2; width < side; width *= 2) {
    Func round("round");
    round(args) = at(lane, row, as_exprs(outer));
    round.bound(lane, 0, side)
        .bound(row, 0, side)
        .split(row, row, in_turn, std::min(4, side / 2))
        .vectorize(lane)
        .unroll(in_turn)
        .never_partition_all();
    one_at_a_time(round, outer);
    last_ = rounds_.emplace_back(round);
  }
}

Expr TransposedSquare::at(const Expr& lane, const Expr& row, const std::vector<Expr>& outer) const {
  const int half = side_ / 2;
  return last_(joined({lane / 2 + row % 2 * half, row / 2 + lane % 2 * half}, outer));
}

void TransposedSquare::compute_at(const Halide::LoopLevel& level) {
  for (Func& round : rounds_) round.compute_at(level);
}

}  // namespace halograd::internal
