// Which parts of a kernel belong to one row, so that a task can finish the row while it is in
// cache.
#pragma once

#include <optional>

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

class FusedRows {
 public:
  /// Where a value that is stored is computed.
  enum class Place : uint8_t {
    Before,     ///< It needs nothing of the rows.
    InRow,      ///< For each block of rows.
    ColumnSum,  ///< Each block of rows adds its share.
    After,      ///< From column sums, or from what the rows have left behind.
  };

  /// Matches if an output uses statistics of its own row, and no row needs all the others.
  static std::optional<FusedRows> match(const KernelGraph& kernel);

  [[nodiscard]] AxisSet rows() const { return rows_; }
  [[nodiscard]] AxisSet columns() const { return columns_; }
  [[nodiscard]] Place place(NodeId id) const;

 private:
  FusedRows(const Graph& graph, AxisSet rows, AxisSet columns)
      : graph_(&graph), rows_(rows), columns_(columns) {}

  [[nodiscard]] bool is_column_sum(const Node& node) const;
  [[nodiscard]] bool is_statistic(const Node& node) const;
  /// Whether the node needs a result of all the rows.
  [[nodiscard]] bool waits_for_rows(NodeId id) const;
  [[nodiscard]] bool can_place(NodeId reduction) const;

  const Graph* graph_;
  AxisSet rows_;
  AxisSet columns_;
};

}  // namespace halograd::internal
