// Builds recurrences, and the shifts by which their derivatives read neighbouring steps.
#pragma once

#include <optional>

#include "ops/ir/graph.h"

namespace halograd::internal {

/// `value` moved by `offset` positions toward the end of `axis`, with `fill` behind it.
NodeId shifted(Graph& graph, NodeId value, int axis, NodeId offset, NodeId fill);

/// If a Gather only shifts or reverses its own axes, the indices that undo that.
std::optional<std::map<int, NodeId>> inverse_indices(Graph& graph, const Node& gather);

/// All states of the Recurrence, in order.
std::vector<NodeId> states_of(Graph& graph, const Node& recurrence);

/// The state i is terms[i] plus the sum of factors[i][j] times the previous state j, which is 0 at
/// first. A product with 0 is 0, so no NaN crosses a reset or comes back from steps that are not
/// used.
struct LinearScan {
  std::vector<NodeId> terms;
  std::vector<std::vector<NodeId>> factors;
  AxisSet axes = 0;
  int along = kNone;
  bool reversed = false;

  static LinearScan of(const Graph& graph, const Node& recurrence);
  /// Its states.
  std::vector<NodeId> build(Graph& graph) const;
};

/// `value` as it was one step earlier, or `initial`, for a walk along `axis`.
NodeId one_step_back(Graph& graph, NodeId value, int axis, bool reversed, NodeId initial);

}  // namespace halograd::internal
