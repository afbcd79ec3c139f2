// Conditions under which a value counts, and sums of products that leave masked terms out.
#pragma once

#include <optional>

#include "ops/ir/graph.h"

namespace halograd::internal {

/// `value` where `condition` holds, and else zero.
NodeId masked(Graph& graph, NodeId condition, NodeId value);

/// Whether `condition` holds anywhere along those of its axes that `axes` lack.
NodeId anywhere(Graph& graph, NodeId condition, AxisSet axes);

/// Whether each index lies within its axis.
NodeId all_inside(Graph& graph, const std::map<int, NodeId>& indices);
NodeId clamped(Graph& graph, NodeId index, int axis);

/// A product in which each factor has axes that the other lacks.
bool is_outer_product(const Graph& graph, NodeId id);

/// The outer product in `sum(select(mask, a * b, 0))`, or with the arms swapped, if the sum runs
/// along both factors and one of them has all axes of the mask. Otherwise kNone.
NodeId masked_product(const Graph& graph, NodeId sum);

/// Such a sum, with `a` zero wherever `mask` does not hold.
struct MaskedSum {
  NodeId mask, a, b;
};
MaskedSum split_masked_sum(Graph& graph, NodeId sum);

}  // namespace halograd::internal
