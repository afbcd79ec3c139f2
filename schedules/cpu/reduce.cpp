// Reductions in separate passes. Each sums fixed blocks in parallel and then the blocks in f64, so
// the order of additions never depends on the number of threads.
#include <bit>

#include "schedules/cpu/recentering.h"
#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

using Halide::RDom;
using Halide::TailStrategy;
using Halide::Tuple;

/// The most terms that are added one after another in the kernel's own precision.
constexpr int kMostTurns = 512;
/// Keeps the partial sums of columns a small part of the input.
constexpr int kFewestBlockRows = 64;

/// A stretch of one loop that a task reduces.
struct Range {
  Expr begin;
  Expr length;      ///< May depend on the task.
  Expr max_length;  ///< Depends on the kernel's arguments alone.
};

/// As many lanes as keep all of a stage's running values in registers.
int running_lanes(const Lowering& lowering, const Stage& stage) {
  const Knobs& knobs = lowering.knobs();
  const bool is_crowded = stage.nodes.size() > 2 || has_many_selects(lowering.kernel());
  return knobs.lanes * (is_crowded ? knobs.accumulators / 2 : knobs.accumulators);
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

Range block_of(const Expr& extent, const Expr& length, const Expr& block) {
  return {block * length, min(length, extent - block * length), min(length, extent)};
}

/// Cuts `loops` into even blocks of about `points` at most. An outer loop is cut down to 1 before
/// an inner one is cut at all, and the innermost is cut at multiples of `width`.
struct TermBlocks {
  TermBlocks(const Lowering& lowering, AxisSet loops, const Expr& points, int width = 1) {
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

  /// The points in the block at `vars`.
  [[nodiscard]] Expr length() const {
    Expr points = 1;
    for (const auto& [loop, range] : ranges) points *= range.length;
    return points;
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
  const Stage without_prefetches{stage.kind, stage.axes, stage.over, stage.nodes};
  running(lane_args) = Accumulator(lowering, without_prefetches).step(running(lane_args), tail);

  Func result("row_total");
  Func folded = running;
  for (int left = lanes, before = width; left >= 1; before = left, left /= 2) {
    const Tuple pairs(combine_in_pairs(accumulator, before / left, [&](int part) {
      return folded(joined({(left == 1 ? Expr(0) : lane) + part * left}, as_exprs(args)));
    }));
    if (left == 1) {
      result(args) = pairs;
    } else {
      folded = Func("folded");
      folded(lane_args) = pairs;
      folded.compute_at(result, innermost).bound(lane, 0, left).vectorize(lane);
    }
  }
  running.compute_at(result, innermost).bound(lane, 0, width).vectorize(lane, lanes).unroll(lane);
  for (const int update : {0, 1}) {
    const RDom& domain = update == 0 ? turns : once;
    std::vector<Halide::VarOrRVar> order{lane};
    for (int dim = 0; dim < domain.dimensions(); ++dim) order.emplace_back(domain[dim]);
    running.update(update).reorder(order).vectorize(lane, lanes).unroll(lane).never_partition_all();
  }
  return result;
}

/// A stage's results for each block, over its loops and then the blocks, and how many those are.
struct Partials {
  Func values;
  std::vector<Expr> counts;
};

Partials partial_rows(Lowering& lowering, const Stage& stage, Recentering* next) {
  const int task_elements = lowering.knobs().task_elements;
  const std::vector<Var> kept = Lowering::vars(stage.axes);
  const TermBlocks blocks(lowering, stage.over, task_elements, running_lanes(lowering, stage));
  const std::vector<Var> args = joined(kept, blocks.vars);

  const Var row("row");
  const Var task("task");
  const Var innermost = kept.empty() ? task : row;
  Func partials = reduce_rows(lowering, stage, args, blocks.ranges, next ? args[0] : innermost);
  if (next != nullptr) {
    Func first = partials;
    Stage later = next->about_pivot(first, blocks.length());
    later.prefetches = of_inputs(lowering.kernel(), stage.axes | stage.over,
                                 {{0, max(blocks.size, near_ahead(lowering))}});
    Func second = reduce_rows(lowering, later, args, blocks.ranges, args[0]);
    partials = next->joined_partials(first, second);
    for (Func part : {first, next->pivot(), second})
      part.compute_at(partials, innermost).never_partition_all();
  }
  pad_first_dimension(lowering, stage, partials);
  for (size_t dim = 0; dim < blocks.vars.size(); ++dim)
    partials.bound(blocks.vars[dim], 0, blocks.counts[dim]);
  std::vector<Var> outer = blocks.vars;
  if (!kept.empty()) {
    const Var rows("rows");
    const Expr extent = lowering.extent(std::countr_zero(stage.axes));
    // Tasks that follow each other read memory that does.
    outer.insert(outer.begin() + 1, kept.begin(), kept.end());
    outer[1] = rows;
    const std::vector<Var> order = joined({row}, outer);
    partials
        .split(kept[0], rows, row, max(1, min(task_elements / blocks.size, extent)),
               TailStrategy::GuardWithIf)
        .reorder({order.begin(), order.end()});
  }
  fuse_into_tasks(partials, outer, task);
  partials.never_partition_all();
  return {partials, blocks.counts};
}

/// Of the loops that a column sum runs over, but for the innermost.
TermBlocks outer_blocks(const Lowering& lowering, const Stage& stage) {
  const Expr rows = lowering.extent(std::countr_zero(stage.over));
  return {lowering, stage.over & (stage.over - 1), kMostTurns / max(1, rows)};
}

/// Each group of rows starts afresh, so a few vectors already keep the adders busy.
int column_lanes(const Lowering& lowering) {
  return lowering.knobs().lanes * lowering.knobs().accumulators / 2;
}

/// The sum of the `group`th stretch of `rows` rows, where `group` is a formula of the last `args`.
class ColumnSums {
 public:
  ColumnSums(Lowering& lowering, const Stage& stage, const Expr& rows, const Expr& group,
             const std::vector<Var>& args)
      : width_(column_lanes(lowering)) {
    const int column_loop = std::countr_zero(stage.axes);
    const int row_loop = std::countr_zero(stage.over);
    const Var lane("lane");
    const Var chunk("chunk");
    const std::vector<Var> own = joined({lane, chunk}, std::vector(args.begin() + 1, args.end()));
    const Accumulator accumulator(lowering, stage);
    running_(own) = accumulator.start(Lowering::point(stage.axes | stage.over));
    running_.bound(lane, 0, width_).vectorize(lane);
    for (size_t arg = 1; arg < own.size(); ++arg) running_.bound_extent(own[arg], 1);

    std::map<int, Range> ranges = outer_blocks(lowering, stage).ranges;
    const Range range = ranges[row_loop] = block_of(lowering.extent(row_loop), rows, group);
    const Expr whole_chunks = lowering.extent(column_loop) / width_;
    for (const bool overhangs : {false, true}) {
      Point point = Lowering::point(stage.axes);
      RDom domain = domain_over(ranges, range.max_length, point);
      domain.where(domain[0] < range.length);
      domain.where(overhangs ? chunk >= whole_chunks : chunk < whole_chunks);
      point.at[row_loop] =
          unsafe_promise_clamped(range.begin + domain[0], 0, lowering.extent(row_loop) - 1);
      point.at[column_loop] = chunk * width_ + lane;
      point.guard = point.at[column_loop] < lowering.extent(column_loop);
      point.guarded = overhangs ? axis_bit(column_loop) : 0;
      running_(own) = accumulator.step(running_(own), point, width_);
      std::vector<Halide::VarOrRVar> order{lane};
      for (int dim = 0; dim < domain.dimensions(); ++dim) order.emplace_back(domain[dim]);
      running_.update(overhangs ? 1 : 0).reorder(order).vectorize(lane).never_partition_all();
    }
  }

  [[nodiscard]] std::vector<Expr> at(std::vector<Expr> args) const {
    const Expr column = std::exchange(args[0], args[0] / width_);
    return parts(running_(joined({column % width_}, args)));
  }

  /// Keeps the sums in registers. The loop must take aligned vectors of column_lanes().
  void compute_in_vector_loop(const Func& consumer) {
    running_.compute_at(consumer, vector_loop());
  }

 private:
  int width_;
  Func running_{"running"};
};

/// Computes up front a Func over the stage's loops and `blocks`, with its columns rounded up.
void compute_whole_vectors(const Lowering& lowering, const Stage& stage, Func func,
                           const Expr& blocks) {
  const int width = column_lanes(lowering);
  const int column_loop = std::countr_zero(stage.axes);
  const Var lane("lane");
  lowering.compute_whole(func, stage.axes & ~axis_bit(column_loop));
  func.bound(func.args().front(), 0, ceil_div(lowering.extent(column_loop), width) * width)
      .bound(func.args().back(), 0, blocks)
      .split(func.args().front(), vector_loop(), lane, width, TailStrategy::RoundUp)
      .vectorize(lane);
}

/// The sums of the block of rows that the last of `args` names. A few rows at a time are summed in
/// registers, so that memory is read nearly in order.
Func sum_column_block(Lowering& lowering, const Stage& stage, const Expr& groups_each,
                      const std::vector<Var>& args) {
  const Var& block = args.back();
  const int rows = lowering.knobs().column_register_rows;
  const int width = column_lanes(lowering);
  const Accumulator accumulator(lowering, stage);
  const Var group("group");
  ColumnSums running(lowering, stage, rows, block * groups_each + group, joined(args, {group}));
  RDom own(0, groups_each);
  own.where(block * groups_each + own <
            ceil_div(lowering.extent(std::countr_zero(stage.over)), rows));
  Func sums("partial_columns");
  sums(args) = accumulator.start(Lowering::point(stage.axes | stage.over));
  sums(args) =
      Tuple(accumulator.combine(parts(sums(args)), running.at(joined(as_exprs(args), {own}))));

  const Var lane("lane");
  sums.update()
      .split(args[0], vector_loop(), lane, width, TailStrategy::RoundUp)
      .reorder(lane, vector_loop(), own)
      .vectorize(lane)
      .never_partition_all();
  running.compute_in_vector_loop(sums);
  return sums;
}

Partials partial_column_blocks(Lowering& lowering, const Stage& stage, Recentering* next) {
  const Knobs& knobs = lowering.knobs();
  const int width = column_lanes(lowering);
  const int row_loop = std::countr_zero(stage.over);
  const Expr columns = max(1, lowering.extent(std::countr_zero(stage.axes)));
  const int group_rows = knobs.column_register_rows;
  const Expr groups_each =
      clamp(knobs.task_elements / columns, kFewestBlockRows, kMostTurns) / group_rows;
  const Expr rows_each = groups_each * group_rows;
  const Expr blocks = ceil_div(lowering.extent(row_loop), rows_each);

  const TermBlocks outer_loops = outer_blocks(lowering, stage);
  const std::vector<Var> args =
      joined(joined(Lowering::vars(stage.axes), outer_loops.vars), {Var("block")});
  const AxisSet loops = stage.axes | stage.over;
  Stage early = stage;
  early.prefetches = of_inputs(lowering.kernel(), loops,
                               {{row_loop, max(group_rows, near_ahead(lowering) / columns)}});
  std::vector<Func> in_task{sum_column_block(lowering, early, groups_each, args)};
  Func finished("column_blocks");
  if (next == nullptr) {
    finished(args) = Tuple(parts(in_task[0](args)));
  } else {
    const Expr rows = min(rows_each, lowering.extent(row_loop) - args.back() * rows_each);
    Stage later = next->about_pivot(in_task[0], rows * outer_loops.length());
    later.prefetches = of_inputs(lowering.kernel(), loops, {{row_loop, rows_each}});
    in_task.push_back(next->pivot());
    in_task.push_back(sum_column_block(lowering, later, groups_each, args));
    finished = next->joined_partials(in_task[0], in_task[2]);
  }

  const Var slab("slab");
  const Var task("task");
  const int slab_vectors = std::max(1, knobs.task_elements / 8 / width);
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
  for (Func func : in_task) {
    func.compute_at(finished, task)
        .align_bounds(args[0], width)
        .bound_storage(args[0], slab_vectors * width)
        .store_in(Halide::MemoryType::Stack)
        .vectorize(args[0], width, TailStrategy::RoundUp)
        .never_partition_all();
  }
  return {finished, joined(outer_loops.counts, {blocks})};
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

bool runs_along_rows(const Stage& stage) {
  return contains(stage.over, std::countr_zero(stage.axes | stage.over));
}

Partials partials_of(Lowering& lowering, const Stage& stage, Recentering* next) {
  return runs_along_rows(stage) ? partial_rows(lowering, stage, next)
                                : partial_column_blocks(lowering, stage, next);
}

/// For the few terms that are left of a row once its innermost loop is reduced.
Func reduce_term_by_term(Lowering& lowering, const Stage& stage) {
  Point point = Lowering::point(stage.axes | stage.over);
  const Accumulator accumulator(lowering, stage);
  const std::vector<Expr> start = accumulator.start(point).as_vector();
  std::vector<Expr> values;
  for (size_t part = 0; part < start.size(); ++part) {
    const NodeId term = lowering.graph()[stage.nodes[part]].args[0];
    values.push_back(cast(start[part].type(), lowering.value(term, point)));
  }
  Func terms("terms");
  terms(joined(Lowering::vars(stage.axes), Lowering::vars(stage.over))) = Tuple(values);
  std::vector<Expr> extents;
  for (const int loop : members(stage.over)) extents.push_back(lowering.extent(loop));
  auto [wide, total] = accumulator.wide_and_total(terms, extents);
  wide.compute_at(total, total.args()[0]).update().never_partition_all();
  return total;
}

}  // namespace

Func reduce_whole_rows(Lowering& lowering, const Stage& stage) {
  if (!contains(stage.over, 0)) return reduce_term_by_term(lowering, stage);
  const std::vector<Var> kept = Lowering::vars(stage.axes);
  const Var& row = kept[0];
  const TermBlocks blocks(lowering, stage.over, kMostTurns * running_lanes(lowering, stage),
                          running_lanes(lowering, stage));
  Func partials = reduce_rows(lowering, stage, joined(kept, blocks.vars), blocks.ranges, row);
  auto [wide, total] = Accumulator(lowering, stage).wide_and_total(partials, blocks.counts);
  wide.compute_at(total, row);
  wide.update().never_partition_all();
  partials.compute_at(wide, wide.rvars()[0]).never_partition_all();
  return total;
}

Func partial_columns(Lowering& lowering, const Stage& stage, const Expr& rows, const Var& block) {
  const std::vector<Var> args = joined(Lowering::vars(stage.axes), {block});
  ColumnSums running(lowering, stage, rows, block, args);
  Func partials("partial_columns");
  partials(args) = Tuple(running.at(as_exprs(args)));
  compute_whole_vectors(lowering, stage, partials,
                        ceil_div(lowering.extent(std::countr_zero(stage.over)), rows));
  running.compute_in_vector_loop(partials);
  return partials;
}

void reduce_up_front(Lowering& lowering, const Stage& stage) {
  if (reads_windows(lowering, stage))
    return lowering.provide(stage.nodes, total_of_windows(lowering, stage));
  const auto [values, counts] = partials_of(lowering, stage, nullptr);
  lowering.provide(stage.nodes, Accumulator(lowering, stage).total(values, counts));
}

void schedule_reductions(Lowering& lowering) {
  const std::vector<Stage> stages = find_stages(lowering.kernel());
  std::set<NodeId> done;
  for (const Stage& stage : stages) {
    if (stage.kind != Stage::Kind::Reduce) {
      compute_up_front(lowering, stage);
    } else if (!done.contains(stage.nodes[0])) {
      std::optional<Recentering> next = Recentering::find(lowering, stage, stages);
      if (!next || reads_windows(lowering, stage)) {
        reduce_up_front(lowering, stage);
        continue;
      }
      const auto [values, counts] = partials_of(lowering, stage, &*next);
      next->provide_totals(values, counts);
      done.insert(next->stage().nodes[0]);
    }
  }
  write_outputs(lowering);
}

}  // namespace halograd::internal
