// The dimensions of one entry of a call, and where its tensors lie along them.
#pragma once

#include <optional>

#include "runtime/plan/plan.h"

namespace halograd::internal {

/// Indices into Geometry::extents, innermost first.
using Dims = std::vector<int>;

class Geometry {
 public:
  struct View {
    Address address;
    DType dtype = DType::F32;
    Sizes strides;  ///< By dimension; 0 along those that the slot lacks.
    bool empty = false;
    /// If set, each f32 is two bf16 this far apart, and the strides count in bf16 too.
    std::optional<int64_t> pair_stride = {};
  };

  Geometry(const BoundCall& bound, const Binding& binding);

  /// The operand must have the slot's full shape.
  void place(int slot, const Operand& operand);
  /// Gives the slot a row-major temporary, for the extents as they now are.
  void place_temporary(Plan& plan, int slot, DType dtype);
  /// Keeps `length` positions of a dimension from `start` on. Uniform nodes still see the whole.
  void narrow(int dim, int64_t start, int64_t length);
  /// Has the tensors along the strided's first axis move along its second.
  void join(const StridedAxis& strided);
  /// Has each element of the kernel's paired buffers stand for two neighbours along `dim`.
  void pair(const Kernel& kernel, int dim);

  [[nodiscard]] int index_of(const DimRef& dim) const { return first_dim_[dim.axis] + dim.index; }
  [[nodiscard]] std::span<const int64_t> extents_of(int axis) const {
    return {extents.data() + first_dim_[axis], extents.data() + first_dim_[axis + 1]};
  }
  [[nodiscard]] int axis_of(int dim) const;
  /// The dimensions of `axes` that have other than one element, in row-major order from the inside.
  [[nodiscard]] Dims dims_of(AxisSet axes) const;
  [[nodiscard]] int64_t size(const Dims& dims) const;
  [[nodiscard]] int64_t stride(int slot, int dim) const { return views[slot].strides[dim]; }
  /// Whether stepping `outer` once is the same as stepping `inner` past its end.
  [[nodiscard]] bool continues(int slot, int inner, int outer) const {
    return stride(slot, outer) == stride(slot, inner) * extents[inner];
  }
  /// The slot as a tensor that has `dims`.
  [[nodiscard]] Operand operand(int slot, const Dims& dims) const;
  [[nodiscard]] Operand operand(int slot) const;

  const BoundCall& call;
  const Binding& entry;
  Sizes extents;
  std::vector<View> views;  ///< By slot.

 private:
  std::vector<int> first_dim_;
};

}  // namespace halograd::internal
