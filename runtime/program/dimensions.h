// Lines tensors up by their axes, inside a trace.
#pragma once

#include "runtime/program/composite.h"

namespace halograd::internal {

/// One order of all of a call's dimensions. A value that is *lined up* has them all, with size 1
/// along those that it does not vary along.
class Dimensions {
 public:
  /// It covers the op's tensors and the axes `more`.
  Dimensions(Tracer& tracer, const Variant& variant, const Binding& entry, AxisSet more);

  /// The same for a block, which has `length` positions along `dim`. It has no slots.
  [[nodiscard]] Dimensions of_block(DimRef dim, int64_t length) const;

  [[nodiscard]] size_t position(const DimRef& dim) const;
  [[nodiscard]] Sym size(AxisSet axes) const;
  [[nodiscard]] Sizes positions(AxisSet axes) const;

  Value from_slot(Value tensor, const Slot& slot);
  Value to_slot(Value value, const Slot& slot);
  /// Repeats a lined-up value so that it has the full extent along `axes`.
  Value filled(Value value, AxisSet axes);
  /// A tensor with one dimension for each of `groups`, and back.
  Value grouped(Value value, const std::vector<AxisSet>& groups);
  Value ungrouped(Value tensor, const std::vector<AxisSet>& groups);

 private:
  using Dims = std::vector<DimRef>;

  [[nodiscard]] Dims dims_of(const Slot& slot) const;
  [[nodiscard]] Dims dims_of(const std::vector<AxisSet>& groups) const;
  [[nodiscard]] Sym extent(const DimRef& dim) const { return extents_[position(dim)]; }
  [[nodiscard]] Sizes sorting_order(const Dims& dims) const;
  [[nodiscard]] std::vector<Sym> shape_along(AxisSet axes) const;
  Value line_up(Value tensor, const Dims& own, AxisSet axes);
  Value arrange(Value value, const Dims& own, AxisSet axes);

  Tracer& tracer_;
  const Binding& entry_;
  Dims dims_;
  std::vector<Sym> extents_;
};

}  // namespace halograd::internal
