// Reductions in separate passes. Each sums fixed blocks in parallel and then the blocks in f64, so
// the order of additions never depends on the number of threads.
#include <bit>

#include "schedules/stages.h"

namespace halograd::internal {
namespace {

using Halide::RDom;
using Halide::TailStrategy;
using Halide::Tuple;

/// The most terms that are added one after another in the kernel's own precision.
constexpr int kMostTurns = 512;

/// A stretch of one loop that a task reduces.
struct Range {
  Expr begin;
  Expr length;      ///< May depend on the task.
  Expr max_length;  ///< Depends on the kernel's arguments alone.
};

/// As many lanes as keep all of a stage's running values in registers.
int running_lanes(const Lowering& lowering, const Stage& stage) {
  const Knobs& knobs = lowering.knobs();
  return knobs.lanes * (stage.nodes.size() > 2 ? knobs.accumulators / 2 : knobs.accumulators);
}

/// Adds a dimension to `region` for each range but the first, which has `first_extent` turns.
RDom domain_over(const std::map<int, Range>& ranges, const Expr& first_extent, Point& point) {
  Halide::Region region{{0, first_extent}};
  for (auto range = std::next(ranges.begin()); range != ranges.end(); ++range) {
    region.emplace_back(0, range->second.max_length);
  }
  RDom domain(region);
  int dim = 1;
  for (auto entry = std::next(ranges.begin()); entry != ranges.end(); ++entry, ++dim) {
    const auto& [loop, range] = *entry;
    domain.where(domain[dim] < range.length);
    point.at[loop] = range.begin + domain[dim];
  }
  return domain;
}

std::vector<Expr> combine_in_pairs(const Accumulator& accumulator, int count,
                                   const std::function<Halide::FuncRef(int)>& entry,
                                   int first = 0) {
  if (count == 1) return parts(entry(first));
  return accumulator.combine(combine_in_pairs(accumulator, count / 2, entry, first),
                             combine_in_pairs(accumulator, count / 2, entry, first + count / 2));
}

Range block_of(const Expr& extent, const Expr& length, const Var& block) {
  return {block * length, min(length, extent - block * length), min(length, extent)};
}

/// Cuts `loops` into even blocks of about `points` at most. An outer loop is cut down to 1 before
/// an inner one is cut at all, and the innermost is cut at multiples of `width`.
struct Blocks {
  Blocks(const Lowering& lowering, AxisSet loops, const Expr& points, int width = 1) {
    for (const int loop : members(loops)) {
      const Expr extent = lowering.extent(loop);
      const int unit = vars.empty() ? width : 1;
      const Expr pieces = max(1, ceil_div(extent, max(1, points / size)));
      const Expr length = max(1, ceil_div((extent - 1) / pieces + 1, unit)) * unit;
      vars.emplace_back("block" + std::to_string(loop));
      ranges[loop] = block_of(extent, length, vars.back());
      counts.push_back(ceil_div(extent, length));
      size *= max(1, ranges[loop].max_length);
    }
  }

  std::vector<Var> vars;
  std::vector<Expr> counts;
  std::map<int, Range> ranges;  ///< By loop.
  Expr size = 1;
};

/// Leaves room for the whole vectors that Accumulator::total() reads.
void pad_first_dimension(const Lowering& lowering, const Stage& stage, Func partials) {
  lowering.compute_whole(partials, stage.axes);
  if (stage.axes != 0) partials.align_storage(partials.args()[0], lowering.knobs().lanes);
}

/// Reduces along the stage's innermost loop, in lanes. The Func has `args`; `ranges` are by loop.
Func reduce_rows(Lowering& lowering, const Stage& stage, const std::vector<Var>& args,
                 const std::map<int, Range>& ranges, const Var& innermost) {
  const Accumulator accumulator(lowering, stage);
  const int width = running_lanes(lowering, stage);
  const int lanes = lowering.knobs().lanes;
  const auto& [loop, range] = *ranges.begin();
  const Var lane("lane");
  const std::vector<Var> lane_args = joined({lane}, args);

  Func running("running");
  running(lane_args) = accumulator.start(Lowering::point(stage.axes | stage.over));

  Point body = Lowering::point(stage.axes);
  RDom turns = domain_over(ranges, range.max_length / width, body);
  turns.where(turns[0] < range.length / width);
  body.at[loop] = range.begin + turns[0] * width + lane;
  running(lane_args) = accumulator.step(running(lane_args), body);

  Point tail = Lowering::point(stage.axes);
  RDom once = domain_over(ranges, 1, tail);
  const Expr done = (range.length / width + once[0]) * width;
  once.where(done < range.length);
  tail.at[loop] = range.begin + done + lane;
  tail.guard = done + lane < range.length;
  tail.guarded = axis_bit(loop);
  running(lane_args) = accumulator.step(running(lane_args), tail);

  Func folded("folded");
  folded(lane_args) = Tuple(combine_in_pairs(accumulator, width / lanes, [&](int vector) {
    return running(joined({lane + vector * lanes}, as_exprs(args)));
  }));
  Func result("row_total");
  result(args) = Tuple(combine_in_pairs(accumulator, lanes, [&](int index) {
    return folded(joined({Expr(index)}, as_exprs(args)));
  }));

  folded.compute_at(result, innermost).bound(lane, 0, lanes).vectorize(lane);
  running.compute_at(result, innermost).bound(lane, 0, width).vectorize(lane, lanes).unroll(lane);
  for (const int update : {0, 1}) {
    const RDom& domain = update == 0 ? turns : once;
    std::vector<Halide::VarOrRVar> order{lane};
    for (int dim = 0; dim < domain.dimensions(); ++dim) order.emplace_back(domain[dim]);
    running.update(update).reorder(order).vectorize(lane, lanes).unroll(lane).never_partition_all();
  }
  return result;
}

Func total_of_rows(Lowering& lowering, const Stage& stage) {
  const int task_elements = lowering.knobs().task_elements;
  const std::vector<Var> kept = Lowering::vars(stage.axes);
  const auto [blocks, block_counts, ranges, block_size] =
      Blocks(lowering, stage.over, task_elements, running_lanes(lowering, stage));

  const Var row("row");
  const Var task("task");
  Func partials =
      reduce_rows(lowering, stage, joined(kept, blocks), ranges, kept.empty() ? task : row);
  pad_first_dimension(lowering, stage, partials);
  for (size_t dim = 0; dim < blocks.size(); ++dim)
    partials.bound(blocks[dim], 0, block_counts[dim]);
  std::vector<Var> outer = blocks;
  if (!kept.empty()) {
    const Var rows("rows");
    const Expr extent = lowering.extent(std::countr_zero(stage.axes));
    partials.split(kept[0], rows, row, max(1, min(task_elements / block_size, extent)),
                   TailStrategy::GuardWithIf);
    outer = joined({rows}, joined(std::vector(kept.begin() + 1, kept.end()), blocks));
  }
  fuse_into_tasks(partials, outer, task);
  partials.never_partition_all();
  return Accumulator(lowering, stage).total(partials, block_counts);
}

/// Of the loops that a column sum runs over, but for the innermost.
Blocks outer_blocks(const Lowering& lowering, const Stage& stage) {
  const Expr rows = lowering.extent(std::countr_zero(stage.over));
  return {lowering, stage.over & (stage.over - 1), kMostTurns / max(1, rows)};
}

/// The sum of each `group` of `rows` rows, in registers. It must be computed in a vector_loop().
Func sum_column_rows(Lowering& lowering, const Stage& stage, const Expr& rows, const Var& group) {
  const int column_loop = std::countr_zero(stage.axes);
  const int row_loop = std::countr_zero(stage.over);
  const Var column = Lowering::var(column_loop);
  const Blocks outer = outer_blocks(lowering, stage);
  const std::vector<Var> args = joined(joined(Lowering::vars(stage.axes), outer.vars), {group});

  std::map<int, Range> ranges = outer.ranges;
  const Range range = ranges[row_loop] = block_of(lowering.extent(row_loop), rows, group);
  Point point = Lowering::point(stage.axes);
  RDom domain = domain_over(ranges, range.max_length, point);
  domain.where(domain[0] < range.length);
  point.at[row_loop] =
      unsafe_promise_clamped(range.begin + domain[0], 0, lowering.extent(row_loop) - 1);
  point.guard = column < lowering.extent(column_loop);
  point.guarded = axis_bit(column_loop);

  const Accumulator accumulator(lowering, stage);
  Func running("running");
  running(args) = accumulator.start(Lowering::point(stage.axes | stage.over));
  running(args) = accumulator.step(running(args), point);
  running.bound_extent(column, running_lanes(lowering, stage)).vectorize(column);
  for (size_t arg = 1; arg < args.size(); ++arg) running.bound_extent(args[arg], 1);
  std::vector<Halide::VarOrRVar> order{column};
  for (int dim = 0; dim < domain.dimensions(); ++dim) order.emplace_back(domain[dim]);
  running.update().reorder(order).vectorize(column).never_partition_all();
  return running;
}

/// Computes up front a Func over the stage's loops and `blocks`, with its columns rounded up.
void compute_whole_vectors(const Lowering& lowering, const Stage& stage, Func func,
                           const Expr& blocks) {
  const int width = running_lanes(lowering, stage);
  const int column_loop = std::countr_zero(stage.axes);
  const Var lane("lane");
  lowering.compute_whole(func, stage.axes & ~axis_bit(column_loop));
  func.bound(func.args().front(), 0, ceil_div(lowering.extent(column_loop), width) * width)
      .bound(func.args().back(), 0, blocks)
      .split(func.args().front(), vector_loop(), lane, width, TailStrategy::RoundUp)
      .vectorize(lane);
}

/// A few rows at a time are summed in registers, so that memory is read nearly in order.
Func total_of_columns(Lowering& lowering, const Stage& stage) {
  const Knobs& knobs = lowering.knobs();
  const int width = running_lanes(lowering, stage);
  const int column_loop = std::countr_zero(stage.axes);
  const Var column = Lowering::var(column_loop);
  const Expr columns = max(1, lowering.extent(column_loop));
  const Expr groups =
      ceil_div(lowering.extent(std::countr_zero(stage.over)), knobs.column_register_rows);
  const Expr groups_each = clamp(knobs.task_elements / knobs.column_register_rows / columns, 8, 64);
  const Expr blocks = ceil_div(groups, groups_each);

  const Var block("block");
  const Blocks outer_loops = outer_blocks(lowering, stage);
  const std::vector<Var> kept = joined(Lowering::vars(stage.axes), outer_loops.vars);
  const std::vector<Var> args = joined(kept, {block});
  const Accumulator accumulator(lowering, stage);
  Func partials("partial_columns");
  const Func running = sum_column_rows(lowering, stage, knobs.column_register_rows, Var("group"));
  RDom own(0, groups_each);
  own.where(block * groups_each + own < groups);
  partials(args) = accumulator.start(Lowering::point(stage.axes | stage.over));
  partials(args) = Tuple(accumulator.combine(
      parts(partials(args)), parts(running(joined(as_exprs(kept), {block * groups_each + own})))));
  Func finished("column_blocks");
  finished(args) = Tuple(parts(partials(args)));

  const Var lane("lane");
  const Var slab("slab");
  const Var task("task");
  const int slab_vectors = knobs.task_elements / knobs.column_register_rows / width;
  const Expr vectors = ceil_div(columns, width);
  compute_whole_vectors(lowering, stage, finished, blocks);
  for (size_t dim = 0; dim < outer_loops.vars.size(); ++dim)
    finished.bound(outer_loops.vars[dim], 0, outer_loops.counts[dim]);
  finished.split(vector_loop(), slab, vector_loop(),
                 clamp(ceil_div(vectors, ceil_div(vectors, slab_vectors)), 1, slab_vectors),
                 TailStrategy::GuardWithIf);
  std::vector<Var> outer = args;
  outer[0] = slab;
  fuse_into_tasks(finished, outer, task);
  finished.never_partition_all();

  partials.compute_at(finished, task)
      .bound_storage(column, slab_vectors * width)
      .store_in(Halide::MemoryType::Stack);
  partials.vectorize(column, width, TailStrategy::RoundUp);
  partials.update()
      .split(column, vector_loop(), lane, width, TailStrategy::RoundUp)
      .reorder(lane, vector_loop(), own)
      .vectorize(lane)
      .never_partition_all();
  Func(running).compute_at(partials, vector_loop());
  return accumulator.total(finished, joined(outer_loops.counts, {blocks}));
}

/// For sums through windows, as in a depthwise filter's gradient. A task takes one line of
/// positions through all the taps, while it is in cache.
Func total_of_windows(Lowering& lowering, const Stage& stage) {
  const AxisSet line = axis_bit(std::countr_zero(stage.over));
  const AxisSet lines = stage.over & ~line;
  Point point = Lowering::point(stage.axes | lines);
  point.guard = Lowering::var(0) < lowering.extent(0);
  point.guarded = 1;
  const Stage along_line{stage.kind, stage.axes | lines, line, stage.nodes};
  Func running = reduce_in_order(lowering, along_line, point);
  const std::vector<Var> kept = Lowering::vars(stage.axes);
  Func partials("line_sums");
  partials(joined(kept, Lowering::vars(lines))) = Tuple(parts(running(running.args())));

  const int width = running_lanes(lowering, stage);
  const Var lane("lane");
  lowering.compute_whole(partials, along_line.axes & ~AxisSet{1});
  partials.bound(kept[0], 0, ceil_div(lowering.extent(0), width) * width)
      .split(kept[0], vector_loop(), lane, width, TailStrategy::RoundUp)
      .vectorize(lane);
  fuse_into_tasks(partials, Lowering::vars(lines), Var("task"));
  partials.never_partition_all();
  keep_window_in_registers(lowering, running, partials, width);

  std::vector<Expr> extents;
  for (const int loop : members(lines)) extents.push_back(lowering.extent(loop));
  return Accumulator(lowering, stage).total(partials, extents);
}

bool reads_windows(const Lowering& lowering, const Stage& stage) {
  return contains(stage.axes, 0) && std::popcount(stage.over) > 1 &&
         lowering.graph().any_of(stage.nodes[0],
                                 [](const Node& node) { return is_map(node, Primitive::Window); });
}

}  // namespace

Func reduce_whole_rows(Lowering& lowering, const Stage& stage) {
  const Var row = Lowering::var(std::countr_zero(stage.axes));
  const Blocks blocks(lowering, stage.over, kMostTurns * running_lanes(lowering, stage),
                      running_lanes(lowering, stage));
  Func partials = reduce_rows(lowering, stage, joined({row}, blocks.vars), blocks.ranges, row);
  auto [wide, total] = Accumulator(lowering, stage).wide_and_total(partials, blocks.counts);
  wide.compute_at(total, row);
  wide.update().never_partition_all();
  partials.compute_at(wide, wide.rvars()[0]).never_partition_all();
  return total;
}

Func partial_columns(Lowering& lowering, const Stage& stage, const Expr& rows, const Var& block) {
  const std::vector<Var> args = joined(Lowering::vars(stage.axes), {block});
  Func running = sum_column_rows(lowering, stage, rows, block);
  Func partials("partial_columns");
  partials(args) = Tuple(parts(running(args)));
  compute_whole_vectors(lowering, stage, partials,
                        ceil_div(lowering.extent(std::countr_zero(stage.over)), rows));
  running.compute_at(partials, vector_loop());
  return partials;
}

void schedule_reductions(Lowering& lowering) {
  for (const Stage& stage : find_stages(lowering.kernel())) {
    if (stage.kind != NodeKind::Reduce) {
      compute_up_front(lowering, stage);
      continue;
    }
    const bool along_rows = contains(stage.over, std::countr_zero(stage.axes | stage.over));
    lowering.provide(stage.nodes, along_rows ? total_of_rows(lowering, stage)
                                  : reads_windows(lowering, stage)
                                      ? total_of_windows(lowering, stage)
                                      : total_of_columns(lowering, stage));
  }
  write_outputs(lowering);
}

}  // namespace halograd::internal
