// Evaluates a variant's graph node by node, with nothing of the schedules or the planner.
#pragma once

#include <map>

#include "cli/check/arithmetic.h"

namespace halograd::check {

/// The points along an axis, whose dimensions count as one.
int64_t axis_extent(const internal::Binding& entry, int axis);

/// The product whose terms the node sums, all or by a mask of positions, or kNone.
internal::NodeId summed_product(const internal::Variant& variant, const internal::Node& node);

/// For one entry of a call.
class GraphEvaluator {
 public:
  GraphEvaluator(const internal::BoundCall& call, const internal::Binding& entry,
                 const ArrayArguments& arguments, uint64_t& branches);

  /// Gives a slot that is not an argument its values. The array must outlive this.
  void feed(int slot, const Array& array);
  /// Writes this entry's part of the slot. The gradient of a broadcast input is summed.
  void compute(int slot, Array& result);

 private:
  /// A node's values, in row-major order of its axes.
  using Field = std::vector<Cell>;

  const Field& field(internal::NodeId id);
  [[nodiscard]] Field load(const internal::Node& node) const;
  /// With each step rounded as a kernel rounds it, and so with no error.
  Field as_rounded(internal::NodeId id);
  Field map(const internal::Node& node, bool rounds = false);
  Field sum(const internal::Node& node);
  /// With no field for the products, which would be the largest by far.
  Field sum_of_products(const internal::Node& node);
  Field at_max(const internal::Node& node);
  Field gather(const internal::Node& node);
  Field product(const internal::Node& node);
  Field scatter(const internal::Node& node);
  Field scan(const internal::Node& node);
  Field recurrence(const internal::Node& node);
  Field sorted(const internal::Node& node);

  [[nodiscard]] int64_t size(internal::AxisSet axes) const;
  [[nodiscard]] int64_t stride(internal::AxisSet axes, int axis) const;
  /// For each point of `space`, its offset in a field over `axes`, leaving out the `ignored` axes.
  [[nodiscard]] Sizes offsets(internal::AxisSet space, internal::AxisSet axes,
                              internal::AxisSet ignored = 0) const;
  [[nodiscard]] Sizes offsets_in(internal::AxisSet space, internal::NodeId id) const;
  /// As offsets(), with the indices of a Gather or an Adjoint added; -1 if one is out of range.
  Sizes indexed_offsets(const internal::Node& node, internal::AxisSet space,
                        internal::AxisSet axes);
  /// For each element of the slot's full shape, its offset in a field, and that in an array.
  [[nodiscard]] Sizes field_offsets(const internal::Slot& slot, internal::AxisSet axes) const;
  [[nodiscard]] Sizes array_offsets(const internal::Slot& slot, const Array& array) const;

  const internal::BoundCall& call_;
  const internal::Variant& variant_;
  const internal::Binding& entry_;
  CellArithmetic arithmetic_;
  std::map<int, const Array*> arrays_;
  std::map<internal::NodeId, Field> fields_;
};

}  // namespace halograd::check
