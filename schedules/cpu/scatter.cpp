// Scatters. Each element of the result belongs to one task, which takes its terms in order.
#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

using Halide::TailStrategy;

constexpr int kSlabVectors = 16;

/// Shares out the loops `pure` among tasks, with `terms` inside them.
void spread(const Lowering& lowering, Halide::Stage stage, AxisSet pure, bool vectorized,
            const std::vector<Halide::RVar>& terms) {
  const Var lane("lane");
  const Var slab("slab");
  const Var first = Lowering::var(0);
  std::vector<Var> outer = Lowering::vars(pure);
  std::vector<Halide::VarOrRVar> order;
  if (contains(pure, 0)) {
    const int lanes = lowering.knobs().lanes;
    stage.split(first, vector_loop(), lane, lanes, TailStrategy::GuardWithIf)
        .split(vector_loop(), slab, vector_loop(), kSlabVectors, TailStrategy::GuardWithIf);
    if (vectorized) stage.vectorize(lane);
    order = {lane, vector_loop()};
    outer[0] = slab;
  }
  order.insert(order.end(), terms.begin(), terms.end());
  order.insert(order.end(), outer.begin(), outer.end());
  if (order.size() > 1) stage.reorder(order);
  if (!outer.empty()) fuse_into_tasks(stage, outer, Var("task"));
  stage.never_partition_all();
}

}  // namespace

void schedule_scatter(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  const Graph& graph = kernel.graph;
  const std::vector<int> group = kernel.output_groups()[0];
  const NodeId id = kernel.values[group[0]];
  const Node node = graph[id];
  for (const Stage& stage : find_stages(kernel)) compute_up_front(lowering, stage);

  const bool adds = node.primitive() == Primitive::Add;
  const Halide::Type type = node.type == ValueType::Real ? lowering.real() : Halide::Int(64);
  const Expr nothing = FloatPolicy::constant(type, adds ? 0 : -1);
  lowering.provide(id, [&](const Point&) { return FloatPolicy::constant(type, adds ? 0 : -1); });
  Func output = lowering.define_output(group);
  vectorize_and_spread(lowering, output, node.axes, lowering.knobs().lanes);

  const AxisSet passed = node.axes & ~node.over;
  const std::vector<int> summed = members(summed_axes(graph, node));
  Halide::Region region;
  for (const int loop : summed) region.emplace_back(0, lowering.extent(loop));
  Point point = Lowering::point(passed);
  std::vector<Halide::RVar> terms;
  if (!region.empty()) {
    const Halide::RDom domain(region);
    for (const int loop : summed) {
      point.at[loop] = terms.emplace_back(domain[static_cast<int>(terms.size())]);
    }
  }

  Point target = Lowering::point(passed);
  Expr inside = always();
  bool lanes_agree = true;
  for (const auto& [loop, index] : indices_of(node)) {
    const Expr position = Halide::cast<int64_t>(lowering.value(index, point));
    const Expr last = Halide::cast<int64_t>(lowering.extent(loop) - 1);
    inside = inside && position >= 0 && position <= last;
    target.at[loop] = Halide::cast<int32_t>(max(min(position, last), 0));
    lanes_agree &= !contains(graph[index].axes, 0);
  }
  const Expr term = select(inside, cast(type, lowering.value(node.args[0], point)), nothing);
  const std::vector<Expr> at = target.along(node.axes);
  output(at) = adds ? wrapping(output(at), term, std::plus()) : max(output(at), term);
  spread(lowering, output.update(), passed, lanes_agree, terms);
}

}  // namespace halograd::internal
