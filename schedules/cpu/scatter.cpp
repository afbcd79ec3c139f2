// Scatters. Each element of the result belongs to one task, which takes its terms in order.
#include "schedules/cpu/schedules.h"

namespace halograd::internal {
namespace {

using Halide::TailStrategy;

constexpr int kSlabVectors = 16, kFewestVectors = 4;

/// Shares out the loops `pure` among tasks, with `terms` inside them.
void spread(Lowering& lowering, Halide::Stage stage, AxisSet pure, bool vectorized,
            const std::vector<Halide::RVar>& terms) {
  const Var lane("lane");
  const Var slab("slab");
  const Var first = Lowering::var(0);
  std::vector<Var> outer = Lowering::vars(pure);
  std::vector<Halide::VarOrRVar> order;
  if (contains(pure, 0)) {
    const int lanes = lowering.knobs().lanes;
    // Narrow rows are cut finer, if that is the only way to give each thread a task.
    const Expr vectors = ceil_div(lowering.extent(0), lanes);
    const Expr slabs = ceil_div(lowering.threads(), max(1, lowering.size(pure & ~axis_bit(0))));
    const Expr each = lowering.once(clamp(ceil_div(vectors, slabs), kFewestVectors, kSlabVectors));
    stage.split(first, vector_loop(), lane, lanes, TailStrategy::GuardWithIf)
        .split(vector_loop(), slab, vector_loop(), each, TailStrategy::GuardWithIf);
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

/// Whether the tensors of indices repeat along the lanes, as one that is expanded does. Undefined
/// if that cannot be, or need not.
Expr repeats_along_lanes(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph();
  if (!contains(node.axes & ~node.over, 0)) return {};
  Expr all;
  for (const auto& [loop, index] : indices_of(node)) {
    for (const NodeId id : graph.reachable({index})) {
      if (!contains(graph[id].axes, 0) || graph[id].is<ir::Map>()) continue;
      if (!graph[id].is<ir::Load>()) return {};
      const Expr repeats = lowering.input(graph[id].as<ir::Load>().slot).dim(0).stride() == 0;
      all = all.defined() ? all && repeats : repeats;
    }
  }
  return all;
}

/// Adds nothing unless `applies`, if that is given. With `repeats`, one index serves all lanes.
void add_terms(Lowering& lowering, Func output, const Node& node, const Expr& nothing,
               const Expr& applies, bool repeats) {
  const Graph& graph = lowering.graph();
  const bool adds = node.primitive() == Primitive::Add;
  const Halide::Type type = nothing.type();
  const AxisSet passed = node.axes & ~node.over;
  const std::vector<int> summed = members(summed_axes(graph, node));
  Halide::Region region;
  for (const int loop : summed) region.emplace_back(0, lowering.extent(loop));
  if (applies.defined()) region.back().extent = select(applies, region.back().extent, 0);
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
  Point of_index{point.at};
  if (repeats) of_index.at[0] = 0;
  for (const auto& [loop, index] : indices_of(node)) {
    const Expr position = Halide::cast<int64_t>(lowering.value(index, of_index));
    const Expr last = Halide::cast<int64_t>(lowering.extent(loop) - 1);
    inside = inside && position >= 0 && position <= last;
    target.at[loop] = Halide::cast<int32_t>(max(min(position, last), 0));
    lanes_agree &= repeats || !contains(graph[index].axes, 0);
  }
  const std::vector<Expr> at = target.along(node.axes);
  const Expr value = cast(type, lowering.value(node.args[0], point));
  if (node.primitive() == Primitive::None) {
    output(at) = select(inside, value, output(at));
  } else {
    const Expr term = select(inside, value, nothing);
    output(at) =
        adds ? wrapping(output(at), term, std::plus()) : FloatPolicy::maximum(output(at), term);
  }
  spread(lowering, output.update(output.num_update_definitions() - 1), passed, lanes_agree, terms);
  // An update takes its result with any stride.
  if (lanes_agree && contains(passed, 0) && lowering.kernel().kernel.updates)
    output.update(output.num_update_definitions() - 1)
        .specialize(output.output_buffer().dim(0).stride() == 1);
}

}  // namespace

void schedule_scatter(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<int> group = kernel.output_groups()[0];
  const NodeId result = kernel.values[group[0]];
  const std::vector<NodeId> scatters = summed_scatters(kernel.graph, result);
  const Node first = kernel.graph[scatters[0]];
  for (const Stage& stage : find_stages(kernel)) compute_up_front(lowering, stage);

  const Expr nothing =
      empty_scatter(first, first.type == ValueType::Real ? lowering.real() : Halide::Int(64));
  lowering.provide({result}, std::vector{nothing});
  const bool updates = kernel.kernel.updates;
  const Func output = updates ? lowering.declare_output(group, Lowering::vars(first.axes))
                              : lowering.define_output(group);
  if (!updates) vectorize_and_spread(lowering, output, first.axes, lowering.knobs().lanes);
  for (const NodeId id : scatters) {
    const Node node = kernel.graph[id];
    const Expr repeats = kernel.kernel.aligns && summed_axes(kernel.graph, node) != 0
                             ? repeats_along_lanes(lowering, node)
                             : Expr();
    if (repeats.defined()) add_terms(lowering, output, node, nothing, repeats, true);
    add_terms(lowering, output, node, nothing, repeats.defined() ? !repeats : Expr(), false);
  }
}

}  // namespace halograd::internal
