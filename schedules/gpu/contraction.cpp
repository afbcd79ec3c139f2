// Matrix products, and convolutions as products with their windows. A block of 16 x 16 threads
// takes a tile of the result through the sum: it copies 16 terms of both operands to shared memory,
// and each thread multiplies its share of them in registers.
#include <bit>

#include "schedules/gpu/teams.h"

namespace halograd::internal::gpu {
namespace {

using Halide::LoopLevel;
using Halide::MemoryType;

/// The threads along each side of a tile, and the terms of one step.
constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;

/// Where a thread's element `index` lies in the tile. Neighbouring threads take neighbouring quads.
Expr in_tile(const Expr& index, const Expr& thread_along) {
  return index / kQuad * (kQuad * kSide) + thread_along * kQuad + index % kQuad;
}

/// Whether the operand's elements lie together along the sum, rather than along its own loops.
Expr is_dense_along_terms(const Lowering& lowering, NodeId operand, AxisSet own, AxisSet terms) {
  for (const NodeId id : lowering.graph().reachable({operand})) {
    const Node node = lowering.graph()[id];
    if (!node.is<ir::Load>()) continue;
    const std::vector<AxisSet>& dims =
        lowering.kernel().kernel.buffers[node.as<ir::Load>().slot].dims;
    for (const AxisSet loops : {terms, own}) {
      const int loop = std::countr_zero(loops);
      const auto dim = std::ranges::find(dims, axis_bit(loop));
      if (dim == dims.end()) continue;
      const Expr stride = lowering.input(node.as<ir::Load>().slot)
                              .dim(static_cast<int>(dim - dims.begin()))
                              .stride();
      const Expr is_dense = stride == 1 && lowering.extent(loop) > 1;
      return loops == terms ? is_dense : !is_dense;
    }
  }
  return never();
}

class Tiles {
 public:
  explicit Tiles(Lowering& lowering)
      : lowering_(lowering),
        contraction_(contraction_of(lowering.kernel())),
        thread_rows_(is_f32() ? lowering.knobs().thread_rows : kQuad),
        thread_columns_(is_f32() ? lowering.knobs().thread_columns : kQuad),
        rows_(lowering, contraction_.m, 1),
        columns_(lowering, contraction_.n, 1),
        terms_(lowering, contraction_.k, 1),
        batch_(lowering, contraction_.batch, 1) {
    const Expr across = lowering.once(ceil_div(columns_.count(), thread_columns_ * kSide));
    const Expr down = lowering.once(ceil_div(rows_.count(), thread_rows_ * kSide));
    const Expr tiles = lowering.once(across * down * batch_.count());
    const Expr steps = ceil_div(terms_.count(), kSide);
    constexpr int kFewestSteps = 8;
    if (is_split()) {
      splits_ = lowering.once(
          max(1, min(lowering.knobs().resident_blocks / max(tiles, 1), steps / kFewestSteps)));
    }
    steps_ = lowering.once(ceil_div(steps, splits_));
    blocks_ = lowering.once(tiles * splits_);

    const auto [beyond_columns, column] = divide(lowering, block(), across);
    const auto [beyond_rows, row] = divide(lowering, beyond_columns, down);
    first_column_ = column * (thread_columns_ * kSide);
    first_row_ = row * (thread_rows_ * kSide);
    entry_ = beyond_rows;
    if (is_split()) std::tie(split_, entry_) = divide(lowering, beyond_rows, batch_.count());
  }

  void define() {
    Grid grid(blocks_, kThreads);
    const Func sums = multiply(grid);
    const int quads = thread_columns_ / kQuad;
    const Expr row = first_row_ + in_tile(turn() / quads, thread() / kSide);
    const Expr column = first_column_ + in_tile(turn() % quads * kQuad, thread() % kSide);
    const Expr last_lane = min(columns_.count() - 1 - column, kQuad - 1);
    Point point = batch_.at(entry_);
    rows_.place(point, row);
    columns_.place(point, column + lane());
    // Lanes beyond the end have read the last column again, so they store its value again.
    const Expr sum = sums(lane(), turn() % quads, turn() / quads, thread(), block());
    Writes writes{.condition = row < rows_.count() && last_lane >= 0,
                  .lanes = kQuad,
                  .turns = quads * thread_rows_};

    const Node node = lowering_.graph()[contraction_.sum];
    const std::vector<int> group = lowering_.kernel().output_groups()[0];
    if (!is_split()) {
      lowering_.provide({contraction_.sum}, std::vector{sum});
      writes.position = lowering_.position(group[0], point);
      writes.values = lowering_.results(group, point);
      return grid.write(lowering_.declare_output(group), writes);
    }
    writes.position = joined(point.along(node.axes), {promise_clamped(split_, 0, splits_ - 1)});
    writes.values = {sum};
    const Func partials = device_array(joined(extents_of(lowering_, node.axes), {splits_}), {sum});
    grid.write(partials, writes);
    const Stage stage{Stage::Kind::Reduce, node.axes, node.over, {contraction_.sum}};
    combine_splits(lowering_, stage, partials, splits_, true);
    if (!lowering_.has_output(group)) write_output(lowering_, group);
  }

 private:
  [[nodiscard]] bool is_f32() const { return lowering_.real().bits() == 32; }
  [[nodiscard]] bool is_split() const {
    return lowering_.kernel().pattern == Pattern::SplitContraction;
  }

  /// One step's terms of an operand in shared memory, by position in the tile, term, step and
  /// block. Each thread copies `each` elements of one term, so it takes that term's number apart
  /// once.
  Func copy_of(NodeId operand, const Items& own, const Expr& first, int each,
               const LoopLevel& each_step) {
    const Var position("position");
    const Var term("term");
    Func copy("copy");
    copy(position, term, turn(), block()) = Halide::undef(lowering_.real());

    const Halide::RDom r({{0, each}, {0, kThreads}}, "copied");
    const Expr along_terms = is_dense_along_terms(lowering_, operand, own.loops(), contraction_.k);
    const Expr at_term = select(along_terms, r[1] % kSide, r[1] / kSide);
    const Expr at = select(along_terms, r[1] / kSide, r[1] % kSide) + r[0] * kSide;
    const Expr number = (split_ * steps_ + turn()) * kSide + at_term;
    Point point = batch_.at(entry_);
    own.place(point, first + at);
    terms_.place(point, number);
    // Both operands are zero beyond the sum's end, as zero times infinity is not.
    copy(at, at_term, turn(), block()) =
        select(number < terms_.count(), cast(lowering_.real(), lowering_.value(operand, point)),
               FloatPolicy::constant(lowering_.real(), 0));

    // The padding spreads a warp's stores over the banks.
    copy.compute_at(each_step)
        .store_in(MemoryType::GPUShared)
        .bound(position, 0, each * kSide)
        .bound_storage(position, each * kSide + kQuad)
        .bound(term, 0, kSide);
    copy.update().allow_race_conditions().unroll(r[0]).gpu_threads(r[1]);
    return copy;
  }

  /// A thread's share of one term, by lane, quad, term, step, thread and block.
  static Func share_of(const Func& copy, const Expr& thread_along, int each,
                       const LoopLevel& each_term) {
    const Var quad("quad");
    const Var term("term");
    Func share("share");
    share(lane(), quad, term, turn(), thread(), block()) =
        copy(quad * (kQuad * kSide) + thread_along * kQuad + lane(), term, turn(), block());
    keep_in_registers(share, each_term, kQuad);
    share.bound(quad, 0, each / kQuad).unroll(quad);
    return share;
  }

  /// The tile's sums, by lane, quad of columns, row, thread and block.
  Func multiply(const Grid& grid) {
    LoopLevel each_step;
    LoopLevel each_term;
    const Func a = share_of(copy_of(contraction_.a, rows_, first_row_, thread_rows_, each_step),
                            thread() / kSide, thread_rows_, each_term);
    const Func b =
        share_of(copy_of(contraction_.b, columns_, first_column_, thread_columns_, each_step),
                 thread() % kSide, thread_columns_, each_term);

    const Var quad("quad");
    const Var row("row");
    const std::vector<Var> args{lane(), quad, row, thread(), block()};
    const Halide::RDom r({{0, kSide}, {0, steps_}}, "term");
    const Expr from_a = a(row % kQuad, row / kQuad, r[0], r[1], thread(), block());
    const Expr from_b = b(lane(), quad, r[0], r[1], thread(), block());
    Func sums(std::string(kPrivatePrefix) + "sums");
    sums(args) = FloatPolicy::constant(lowering_.real(), 0);
    sums(args) =
        lowering_.real().is_float()
            ? lowering_.policy().multiply_add(from_a, from_b, sums(args))
            : wrapping(sums(args), wrapping(from_a, from_b, std::multiplies()), std::plus());

    sums.compute_at(grid.each_block())
        .store_in(MemoryType::Register)
        .bound(lane(), 0, kQuad)
        .bound(quad, 0, thread_columns_ / kQuad)
        .bound(row, 0, thread_rows_)
        .bound(thread(), 0, kThreads);
    sums.update().reorder(lane(), quad, row, r[0], thread(), r[1], block());
    for (Halide::Stage stage : {Halide::Stage(sums), sums.update()})
      stage.vectorize(lane()).unroll(quad).unroll(row).gpu_threads(thread());
    if (is_f32()) sums.update().unroll(r[0]);
    each_step.set(LoopLevel(sums, r[1]));
    each_term.set(LoopLevel(sums, r[0]));
    return sums;
  }

  Lowering& lowering_;
  Contraction contraction_;
  int thread_rows_;
  int thread_columns_;
  Items rows_, columns_, terms_, batch_;
  Expr splits_ = 1;
  Expr steps_;  ///< Of one split.
  Expr blocks_;
  // Of the block.
  Expr first_row_, first_column_, entry_, split_ = 0;
};

}  // namespace

void schedule_contraction(Lowering& lowering) { Tiles(lowering).define(); }

}  // namespace halograd::internal::gpu
