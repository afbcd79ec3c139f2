// Chooses the intermediates that get a step and a temporary of their own, because more than one
// loop would else compute them, or one loop again and again.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

struct Stores {
  std::set<NodeId> nodes;
  /// The axes of values that are worth streaming although a result has them too.
  std::set<AxisSet> streamed;
  std::set<NodeId> folds;  ///< The reductions that take streamed values to smaller ones.
};

/// `given` are stored anyway.
Stores choose_stores(const Definition& definition, const std::vector<int>& slots,
                     const std::set<NodeId>& given);

/// Such a node is computed by a step that does nothing else.
inline bool stands_alone(const Node& node) {
  return node.is<ir::Scatter, ir::Plain, ir::Scan, ir::Sorted>();
}

inline bool needs_a_stage(const Node& node) {
  return node.is<ir::Reduce, ir::Adjoint, ir::Recurrence>() || stands_alone(node);
}

}  // namespace halograd::internal
