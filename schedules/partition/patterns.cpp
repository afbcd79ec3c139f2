// Recognises patterns by the structure of a graph, never by an op's name.
#include <algorithm>
#include <bit>

#include "schedules/partition/fused_rows.h"
#include "schedules/partition/step_axes.h"

namespace halograd::internal {
namespace {

/// Every reduction runs over taps, which no tensor has, and gives one value for each output.
bool is_window(const KernelGraph& kernel, const std::vector<NodeId>& reductions) {
  const Graph& graph = kernel.graph;
  const std::vector<std::vector<int>> outputs = kernel.output_groups();
  const AxisSet output_loops = kernel.loops_of(outputs[0][0]);
  if (outputs.size() != 1 || !contains(output_loops, 0)) return false;
  AxisSet stored = 0;
  for (size_t buffer = 0; buffer < kernel.values.size(); ++buffer) {
    stored |= kernel.loops_of(static_cast<int>(buffer));
  }
  for (const NodeId id : kernel.nodes_of<ir::Gather>()) {
    if (graph.any_of(id, is_reduce)) return false;
  }
  return std::all_of(reductions.begin(), reductions.end(), [&](NodeId id) {
    const Node node = graph[id];
    return node.axes == output_loops && (node.over & stored) == 0 &&
           std::none_of(node.args.begin(), node.args.end(),
                        [&](NodeId arg) { return graph.any_of(arg, is_reduce); });
  });
}

}  // namespace

Pattern classify(const KernelGraph& kernel) {
  const std::vector<NodeId> reductions = kernel.nodes_of<ir::Reduce>();
  const Node result = kernel.graph[kernel.values.back()];
  if (!summed_scatters(kernel.graph, kernel.values.back()).empty()) return Pattern::Scatter;
  if (result.is<ir::Scan>()) return Pattern::Scan;
  if (!kernel.nodes_of<ir::Recurrence>().empty()) return Pattern::Recurrence;
  if (reductions.empty()) return Pattern::Elementwise;
  if (!kernel.nodes_of<ir::Scatter, ir::Adjoint>().empty()) return Pattern::Fallback;
  if (is_window(kernel, reductions)) return Pattern::Window;
  bool reduces_rows = false;
  for (const NodeId id : reductions) {
    // Which of two equal keys wins depends on the order, which lanes and blocks would change.
    if (kernel.graph[id].primitive() == Primitive::AtMax) return Pattern::Fallback;
    reduces_rows |= contains(kernel.graph[id].over, 0);
  }
  if (FusedRows::match(kernel)) return Pattern::RowFused;
  return reduces_rows ? Pattern::RowReduce : Pattern::ColumnReduce;
}

}  // namespace halograd::internal
