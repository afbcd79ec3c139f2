// Decides where a graph that is stated in ops goes block by block, so that no value outgrows the
// op's tensors by much.
#pragma once

#include <optional>

#include "runtime/program/dimensions.h"

namespace halograd::internal {

/// Whether the node is a sum of products that a batch of matrix products can compute.
bool is_matrix_product(const Variant& variant, const Node& node);

/// Whether a block along `axis` computes its own part of the node, and does not cut it from the
/// whole.
bool is_local(const Node& node, int axis);

class BlockChoice {
 public:
  struct Cut {
    DimRef dim;
    int64_t length;  ///< Of each block but the last.
  };

  BlockChoice(const Variant& variant, const Binding& entry, const Dimensions& dims);

  /// Empty unless the node is small, has a large operand, and can be joined or summed from blocks.
  [[nodiscard]] std::optional<Cut> cut_for(NodeId id) const;

 private:
  struct Reach {
    int64_t largest = 0;    ///< The largest value of which a block has a part.
    int stored_whole = 0;   ///< Large values that the blocks would not spare.
    int passes_before = 0;  ///< Values that must be streamed first.
  };

  [[nodiscard]] std::vector<NodeId> operands(NodeId id) const;
  /// 0 if it is a symbol.
  [[nodiscard]] int64_t size(AxisSet axes) const;
  [[nodiscard]] bool is_large(NodeId id) const;
  [[nodiscard]] bool needs_large(NodeId id) const;
  [[nodiscard]] Reach reach(NodeId root, int axis) const;

  const Variant& variant_;
  const Binding& entry_;
  const Dimensions& dims_;
  int64_t largest_tensor_ = 0;
  int64_t block_elements_;
};

}  // namespace halograd::internal
