// Recognises patterns by the structure of a graph, never by an op's name.
#include <algorithm>
#include <array>
#include <bit>

#include "ops/dsl/masks.h"
#include "schedules/fused_rows.h"
#include "schedules/kernel_graph.h"

namespace halograd::internal {
namespace {

bool is_reduce(const Node& node) { return node.kind == NodeKind::Reduce; }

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
  for (const NodeId id : kernel.nodes_of_kind(NodeKind::Gather)) {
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

const char* pattern_name(Pattern pattern) {
  constexpr std::array kNames = {"elementwise",   "window",       "fused rows",        "row reduce",
                                 "column reduce", "contraction",  "split contraction", "winograd",
                                 "phases",        "depthwise",    "scatter",           "scan",
                                 "fallback",      "own schedule", "autoscheduled"};
  return kNames.at(static_cast<size_t>(pattern));
}

bool is_window_gather(const Graph& graph, NodeId id) {
  const Node node = graph[id];
  if (node.kind != NodeKind::Gather || gather_fill(node) == kNone) return false;
  if (!graph[gather_fill(node)].uniform || !is_subset(node.over, graph[node.args[0]].axes)) {
    return false;
  }
  const std::map<int, NodeId> indices = indices_of(node);
  return std::all_of(indices.begin(), indices.end(), [&](const auto& entry) {
    return is_map(graph[entry.second], Primitive::Window);
  });
}

std::optional<Contraction> match_contraction(const Graph& graph, NodeId id) {
  const Node sum = graph[id];
  if (!is_reduce(sum) || sum.primitive != Primitive::Add || sum.type != ValueType::Real) return {};
  const NodeId under_mask = masked_product(graph, id);
  const Node product = graph[under_mask == kNone ? sum.args[0] : under_mask];
  if (!is_map(product, Primitive::Mul)) return {};
  const AxisSet a = graph[product.args[0]].axes;
  const AxisSet b = graph[product.args[1]].axes;
  const Contraction found{id,     product.args[0], product.args[1],  a & ~b,
                          b & ~a, sum.over,        a & b & ~sum.over};
  if (!is_subset(sum.over, a & b) || found.m == 0 || found.n == 0) return {};
  return is_window_gather(graph, found.b) ? found.swapped() : found;
}

Contraction contraction_of(const KernelGraph& kernel) {
  const NodeId sum = kernel.nodes_of_kind(NodeKind::Reduce).at(0);
  const std::optional<Contraction> found = match_contraction(kernel.graph, sum);
  if (!found) throw DefinitionError("its kernel is no contraction");
  return contains(found->n, 0) ? *found : found->swapped();
}

Pattern classify(const KernelGraph& kernel) {
  const std::vector<NodeId> reductions = kernel.nodes_of_kind(NodeKind::Reduce);
  const Node result = kernel.graph[kernel.values.back()];
  if (is_scatter(result)) return Pattern::Scatter;
  if (result.kind == NodeKind::Scan) return Pattern::Scan;
  if (reductions.empty()) return Pattern::Elementwise;
  if (!kernel.nodes_of_kind(NodeKind::Adjoint).empty()) return Pattern::Fallback;
  if (is_window(kernel, reductions)) return Pattern::Window;
  bool reduces_rows = false;
  for (const NodeId id : reductions) {
    // Which of two equal keys wins depends on the order, which lanes and blocks would change.
    if (kernel.graph[id].primitive == Primitive::AtMax) return Pattern::Fallback;
    reduces_rows |= contains(kernel.graph[id].over, 0);
  }
  if (FusedRows::match(kernel)) return Pattern::RowFused;
  return reduces_rows ? Pattern::RowReduce : Pattern::ColumnReduce;
}

}  // namespace halograd::internal
