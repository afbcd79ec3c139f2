#include "runtime/plan/geometry.h"

#include <algorithm>

namespace halograd::internal {

Geometry::Geometry(const BoundCall& bound, const Binding& binding)
    : call(bound), entry(binding), views(bound.variant->slots.size()) {
  for (size_t axis = 0; axis < call.variant->axes.size(); ++axis) {
    first_dim_.push_back(static_cast<int>(extents.size()));
    for (const Sym& extent : entry.extents(static_cast<int>(axis)))
      extents.push_back(extent.integer());
  }
  first_dim_.push_back(static_cast<int>(extents.size()));
}

void Geometry::place(int slot, const Operand& operand) {
  const TensorLayout& layout = *operand.layout;
  View& view = views[slot];
  view = {operand.address, layout.dtype, Sizes(extents.size()), layout.numel == 0};
  const Placement placement = entry.placement(call.variant->slots[slot]);
  for (size_t dim = 0; dim < placement.size(); ++dim) {
    int64_t step = layout.strides[dim];
    for (auto part = placement[dim].rbegin(); part != placement[dim].rend(); ++part) {
      if (part->axis == kNone) continue;
      view.strides[index_of(*part)] = step;
      step *= extents[index_of(*part)];
    }
  }
}

void Geometry::place_temporary(Plan& plan, int slot, DType dtype) {
  Dims dims;  // Outermost first.
  Sizes shape;
  for (const std::vector<DimRef>& parts : entry.placement(call.variant->slots[slot])) {
    for (const DimRef& part : parts) {
      if (part.axis == kNone) continue;
      dims.push_back(index_of(part));
      shape.push_back(extents[dims.back()]);
    }
  }
  const int64_t elements = checked_numel(call.op.name, shape);
  View& view = views[slot];
  view = {plan.add_temporary(elements, dtype), dtype, Sizes(extents.size()), elements == 0};
  const Sizes strides = row_major_strides(shape);
  for (size_t dim = 0; dim < dims.size(); ++dim) view.strides[dims[dim]] = strides[dim];
}

void Geometry::narrow(int dim, int64_t start, int64_t length) {
  extents[dim] = length;
  for (View& view : views) {
    if (view.strides.empty()) continue;
    view.address.offset +=
        start * view.strides[dim] * static_cast<int64_t>(element_size(view.dtype));
  }
}

void Geometry::join(const StridedAxis& strided) {
  const int shift = first_dim_[strided.looped] - first_dim_[strided.axis];
  const int64_t step = entry.evaluate(strided.step).integer();
  for (View& view : views) {
    if (view.strides.empty()) continue;
    for (int dim = first_dim_[strided.axis]; dim < first_dim_[strided.axis + 1]; ++dim) {
      // A step that is never taken may be too long to multiply.
      if (extents[dim + shift] > 1) view.strides[dim + shift] += view.strides[dim] * step;
    }
  }
}

void Geometry::pair(const Kernel& kernel, int dim) {
  extents[dim] /= 2;
  AxisSet looped = 0;
  for (const Loop& loop : kernel.loops) looped |= loop.axes;
  for (const Buffer& buffer : kernel.buffers) {
    if (!buffer.holds_pairs) continue;
    View& view = views[buffer.slot];
    view.dtype = DType::F32;
    view.pair_stride = view.strides[dim];
    view.strides[dim] *= 2;
    const auto is_odd = [&](int own) { return view.strides[own] % 2 != 0; };
    if (view.pair_stride != 1 || std::ranges::any_of(dims_of(looped), is_odd)) continue;
    view.pair_stride.reset();
    for (int64_t& stride : view.strides) stride /= 2;
  }
}

int Geometry::axis_of(int dim) const {
  return static_cast<int>(std::ranges::upper_bound(first_dim_, dim) - first_dim_.begin()) - 1;
}

Dims Geometry::dims_of(AxisSet axes) const {
  Dims dims;
  for (int axis = static_cast<int>(first_dim_.size()) - 2; axis >= 0; --axis) {
    if (!contains(axes, axis)) continue;
    for (int dim = first_dim_[axis + 1] - 1; dim >= first_dim_[axis]; --dim) {
      if (extents[dim] != 1) dims.push_back(dim);
    }
  }
  return dims;
}

int64_t Geometry::size(const Dims& dims) const {
  int64_t product = 1;
  for (const int dim : dims) {
    if (__builtin_mul_overflow(product, extents[dim], &product)) refuse_overflow(call.op);
  }
  return product;
}

Operand Geometry::operand(int slot, const Dims& dims) const {
  Sizes shape;
  Sizes strides;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    shape.push_back(extents[*dim]);
    strides.push_back(stride(slot, *dim));
  }
  return {views[slot].address,
          make_layout(views[slot].dtype, std::move(shape), std::move(strides))};
}

Operand Geometry::operand(int slot) const {
  return operand(slot, dims_of(call.variant->slots[slot].axes()));
}

}  // namespace halograd::internal
