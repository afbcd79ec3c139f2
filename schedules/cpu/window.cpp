// Pooling and its gradient: each vector of channels walks its window in registers.
#include <bit>

#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

/// The one gather that the stage sums, if it gives zeros outside, alike for all channels.
NodeId summed_gather(const Graph& graph, const Stage& stage) {
  const Node sum = graph[stage.nodes[0]];
  const Node term = graph[sum.args[0]];
  if (stage.nodes.size() != 1 || sum.primitive() != Primitive::Add || !term.is<ir::Gather>() ||
      gather_fill(term) == kNone) {
    return kNone;
  }
  const Node fill = graph[gather_fill(term)];
  if (!is_constant(fill, 0)) return kNone;
  for (const auto& [loop, index] : indices_of(term)) {
    if (loop == 0 || contains(graph[index].axes, 0) || reads_data(graph, index)) return kNone;
  }
  return sum.args[0];
}

/// Branches around the taps outside, which are most of those that a pooling's gradient tries.
Func sum_inside(Lowering& lowering, const Stage& stage, NodeId gather, Point point) {
  const Accumulator accumulator(lowering, stage);
  const std::vector<Var> args = Lowering::vars(stage.axes);
  Func running("running");
  running(args) = accumulator.start(point);

  Halide::Region region;
  for (const int loop : members(stage.over)) region.emplace_back(0, lowering.extent(loop));
  Halide::RDom taps(region);
  int dim = 0;
  for (const int loop : members(stage.over)) point.at[loop] = taps[dim++];
  const Node node = lowering.graph()[gather];
  std::map<int, Expr> positions;
  for (const auto& [loop, index] : indices_of(node)) {
    const Expr position = positions[loop] = lowering.index(index, point);
    taps.where(position >= 0);
    taps.where(position < lowering.extent(loop));
  }
  point.memo[gather] = lowering.gather(node.args[0], positions, Expr(), point);
  running(args) = accumulator.step(running(args), point);
  return running;
}

/// Whether there are `width` channels or more, which no input repeats.
Expr has_dense_channels(const Lowering& lowering, int width) {
  Expr dense = lowering.extent(0) >= width;
  const std::vector<Buffer>& buffers = lowering.kernel().kernel.buffers;
  for (int index = 0; index < std::ssize(buffers); ++index) {
    if (buffers[index].inner_stride == InnerStride::UnitOrSplat)
      dense = dense && lowering.input(index).dim(0).stride() == 1;
  }
  return dense;
}

/// Tasks span two loops at most: with more, Halide overestimates what a point needs.
void spread_lines(Func output) {
  const std::vector<Var> vars = output.args();
  std::vector<Var> tasks{vars[2]};
  if (vars.size() > 3) tasks.push_back(vars.back());
  if (vars.size() > 4) {
    const std::vector<Var> order = joined(std::vector(vars.begin() + 3, vars.end() - 1), tasks);
    output.reorder({order.begin(), order.end()});
  }
  fuse_into_tasks(output, tasks, Var("task"));
}

}  // namespace

void keep_window_in_registers(const Lowering& lowering, Func running, const Func& consumer,
                              int width) {
  const int lanes = lowering.knobs().lanes;
  const Var channel = Lowering::var(0);
  running.compute_at(consumer, vector_loop()).bound_extent(channel, width);
  running.vectorize(channel, lanes).unroll(channel);
  // One register at a time: LLVM packs and unpacks the masks of wider vectors.
  std::vector<Halide::VarOrRVar> order{channel};
  for (const Halide::RVar& tap : running.rvars()) order.emplace_back(tap);
  running.update().reorder(order).vectorize(channel, lanes).unroll(channel).never_partition_all();
}

void schedule_window(Lowering& lowering) {
  using Halide::TailStrategy;
  const int lanes = lowering.knobs().lanes;
  const int widest = lanes * lowering.knobs().accumulators;
  const std::vector<int> group = lowering.kernel().output_groups()[0];
  const AxisSet loops = lowering.kernel().loops_of(group[0]);
  const bool has_planes = std::popcount(loops) > 2;
  const Expr is_wide = has_dense_channels(lowering, widest / 2);
  const Var channel = Lowering::var(0);
  std::vector<Func> windows;
  for (const Stage& stage : find_stages(lowering.kernel())) {
    if (stage.kind != Stage::Kind::Reduce) {
      compute_up_front(lowering, stage);
      continue;
    }
    Point point = Lowering::point(stage.axes);
    point.guard = channel < lowering.extent(0);
    if (has_planes) point.guard = is_wide || point.guard;
    point.guarded = 1;
    const NodeId gather = summed_gather(lowering.graph(), stage);
    windows.push_back(gather == kNone ? reduce_in_order(lowering, stage, point)
                                      : sum_inside(lowering, stage, gather, point));
    lowering.provide(stage.nodes, windows.back());
  }
  Func output = lowering.define_output(group);
  if (!has_planes) {
    vectorize_and_spread(lowering, output, loops, widest);
    for (const Func& window : windows) keep_window_in_registers(lowering, window, output, widest);
    return;
  }
  spread_lines(output);

  // Most calls need no masks, as their last vectors can overlap those before.
  const auto walk = [&](Halide::Stage version, int width, TailStrategy tail) {
    const Var lane("lane");
    version.split(channel, vector_loop(), lane, width, tail).vectorize(lane).never_partition_all();
  };
  Halide::Stage wide = output.specialize(is_wide);
  walk(wide.specialize(lowering.extent(0) % widest == 0), widest, TailStrategy::ShiftInwards);
  walk(wide, widest / 2, TailStrategy::ShiftInwards);
  walk(output, lanes, TailStrategy::GuardWithIf);
  for (Func window : windows) {
    window.compute_at(output, vector_loop())
        .bound_storage(channel, widest)
        .align_extent(channel, lanes)
        .vectorize(channel, lanes, TailStrategy::RoundUp)
        .unroll(channel);
    std::vector<Halide::VarOrRVar> order{channel};
    for (const Halide::RVar& tap : window.rvars()) order.emplace_back(tap);
    // One register at a time: LLVM packs and unpacks the masks of wider vectors.
    window.update().reorder(order).vectorize(channel, lanes).unroll(channel).never_partition_all();
  }
}

}  // namespace halograd::internal
