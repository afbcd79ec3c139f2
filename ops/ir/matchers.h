// Recognises structures in a graph.
#pragma once

#include <optional>

#include "ops/ir/graph.h"

namespace halograd::internal {

/// A sum over `k` of `a` times `b`, where `m` are the axes of `a` alone and `n` those of `b` alone.
struct Contraction {
  NodeId sum, a, b;
  AxisSet m, n, k, batch;

  [[nodiscard]] Contraction swapped() const { return {sum, b, a, n, m, k, batch}; }
};

/// If `id` is a contraction, masked or not, its parts, with a windowed operand as `a`.
std::optional<Contraction> match_contraction(const Graph& graph, NodeId id);

/// The scatters, if `id` is one or a sum of several over the same axes. They can share a result.
std::vector<NodeId> summed_scatters(const Graph& graph, NodeId id);

/// Whether `id` is a reduction along an axis on which some window under it has its taps.
bool sums_windows(const Graph& graph, NodeId id);

/// Whether `id` reads a tensor through windows, with a fill outside it.
bool is_window_gather(const Graph& graph, NodeId id);

}  // namespace halograd::internal
