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

/// Whether `id` reads a tensor through windows, with a fill outside it.
bool is_window_gather(const Graph& graph, NodeId id);

}  // namespace halograd::internal
