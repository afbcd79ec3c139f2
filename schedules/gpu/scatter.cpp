// Scatters. Each term has a thread, which adds it atomically, so the order of additions varies.
#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {
namespace {

void add_terms(Lowering& lowering, Func output, int buffer, const Node& node) {
  using Halide::cast;
  const bool adds = node.primitive() == Primitive::Add;
  const Halide::Type type = output.types()[0];
  const Items terms(lowering, (node.axes & ~node.over) | summed_axes(lowering.graph(), node), 1);
  const int threads = lowering.knobs().block_threads;
  Halide::RDom r({{0, threads}, {0, lowering.once(ceil_div(terms.count(), threads))}}, "terms");
  const Expr item = r[1] * threads + r[0];
  Point point = terms.at(item);
  Point target = point;
  r.where(item < terms.count());
  for (const auto& [loop, index] : indices_of(node)) {
    const Expr position = with_shared_parts(cast<int64_t>(lowering.value(index, point)));
    r.where(opaque(position >= 0 && position < cast<int64_t>(lowering.extent(loop))));
    target.at[loop] = unsafe_promise_clamped(cast<int32_t>(position), 0, lowering.extent(loop) - 1);
  }
  output(lowering.position(buffer, target)) =
      marker(type, adds ? kAtomicAdd : kAtomicMax,
             with_shared_parts(cast(type, lowering.value(node.args[0], point))), false);
  output.update(output.num_update_definitions() - 1)
      .allow_race_conditions()
      .gpu_blocks(r[1])
      .gpu_threads(r[0]);
}

}  // namespace

void schedule_scatter(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<int> group = kernel.output_groups()[0];
  const std::vector<NodeId> scatters = summed_scatters(kernel.graph, kernel.values[group[0]]);
  const Node node = kernel.graph[scatters[0]];
  const Halide::Type type = node.type == ValueType::Real ? lowering.real() : Halide::Int(64);
  const Func output = lowering.declare_output(group);

  const Items elements(lowering, node.axes, vector_lanes(lowering));
  Grid filling(lowering, elements);
  filling.write(output, {lowering.position(group[0], elements.at(filling.item())),
                         {empty_scatter(node, type)},
                         filling.item() < elements.count(),
                         elements.lanes()});

  for (const NodeId id : scatters) add_terms(lowering, output, group[0], kernel.graph[id]);
}

}  // namespace halograd::internal::gpu
