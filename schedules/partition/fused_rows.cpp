#include "schedules/partition/fused_rows.h"

#include <algorithm>
#include <bit>

namespace halograd::internal {
namespace {

bool reduces_innermost(const Node& node) { return is_reduce(node) && contains(node.over, 0); }

/// Tasks span two loops at most, and those must leave each row in one piece.
bool can_share_out(AxisSet rows, AxisSet columns) {
  return std::has_single_bit(rows) ||
         (std::popcount(rows) == 2 && columns < axis_bit(std::countr_zero(rows)));
}

}  // namespace

std::optional<FusedRows> FusedRows::match(const KernelGraph& kernel) {
  const Graph& graph = kernel.graph;
  const auto first = std::ranges::find_if(graph.nodes(), reduces_innermost);
  if (first == graph.nodes().end()) return {};
  const AxisSet all = first->axes | first->over;
  std::vector<NodeId> full_outputs;
  for (int buffer = 0; buffer < std::ssize(kernel.values); ++buffer) {
    if (kernel.values[buffer] != kNone && kernel.loops_of(buffer) == all)
      full_outputs.push_back(kernel.values[buffer]);
  }
  AxisSet rows = first->axes;
  for (const NodeId id : graph.reachable(full_outputs)) {
    if (is_reduce(graph[id]) && graph.any_of(id, reduces_innermost)) rows &= graph[id].axes;
  }
  if (full_outputs.empty() || !can_share_out(rows, all & ~rows)) return {};

  const FusedRows found(graph, rows, all & ~rows);
  for (const NodeId id : kernel.nodes_of<ir::Reduce>()) {
    if (!found.can_place(id)) return {};
  }
  for (const NodeId id : kernel.nodes_of<ir::Gather>()) {
    if (graph.any_of(id, is_reduce)) return {};
  }
  for (int buffer = 0; buffer < std::ssize(kernel.values); ++buffer) {
    const AxisSet loops = kernel.loops_of(buffer);
    if (kernel.values[buffer] == kNone || !is_subset(rows, loops)) continue;
    if ((loops != rows && loops != all) || found.waits_for_rows(kernel.values[buffer])) return {};
  }
  return found;
}

FusedRows::Place FusedRows::place(NodeId id) const {
  const Node node = (*graph_)[id];
  if (is_column_sum(node)) return Place::ColumnSum;
  if (waits_for_rows(id)) return Place::After;
  return is_subset(rows_, node.axes) ? Place::InRow : Place::Before;
}

bool FusedRows::is_column_sum(const Node& node) const {
  return is_reduce(node) && std::has_single_bit(rows_) && node.over == rows_ &&
         node.axes == columns_;
}

bool FusedRows::is_statistic(const Node& node) const {
  return is_reduce(node) && is_subset(rows_, node.axes);
}

bool FusedRows::waits_for_rows(NodeId id) const {
  return std::ranges::any_of(graph_->reachable({id}), [&](NodeId part) {
    const Node node = (*graph_)[part];
    return is_column_sum(node) ||
           (is_reduce(node) && !is_statistic(node) &&
            graph_->any_of(part, [&](const Node& below) { return is_statistic(below); }));
  });
}

bool FusedRows::can_place(NodeId reduction) const {
  const Node node = (*graph_)[reduction];
  if (is_column_sum(node)) return !waits_for_rows(node.args[0]);
  if (!is_statistic(node)) return !contains(node.axes | node.over, 0);
  return !contains(node.axes, 0) && is_subset(node.axes | node.over, rows_ | columns_) &&
         !waits_for_rows(reduction);
}

}  // namespace halograd::internal
