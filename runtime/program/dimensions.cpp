#include "runtime/program/dimensions.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/shapes/symbolic.h"

namespace halograd::internal {
namespace {

AxisSet united(const std::vector<AxisSet>& groups) {
  return std::accumulate(groups.begin(), groups.end(), AxisSet{0}, std::bit_or());
}

}  // namespace

Dimensions::Dimensions(Tracer& tracer, const Variant& variant, const Binding& entry, AxisSet more)
    : tracer_(tracer), entry_(entry) {
  std::vector<Dims> tensors;
  for (const Slot& slot : variant.slots) {
    if (entry.input(slot) != nullptr || slot.role == Role::Output) tensors.push_back(dims_of(slot));
  }
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](const Dims& a, const Dims& b) { return a.size() > b.size(); });
  tensors.push_back(dims_of(std::vector{more}));
  for (const Dims& tensor : tensors) {
    for (const DimRef& dim : tensor) {
      if (position(dim) == dims_.size()) dims_.push_back(dim);
    }
  }
  for (const DimRef& dim : dims_) extents_.push_back(entry.extent(dim));
}

Dimensions Dimensions::of_block(DimRef dim, int64_t length) const {
  Dimensions block = *this;
  block.extents_[position(dim)] = length;
  return block;
}

Dimensions::Dims Dimensions::dims_of(const Slot& slot) const {
  Dims dims;
  for (const Dims& parts : entry_.placement(slot)) {
    std::copy_if(parts.begin(), parts.end(), std::back_inserter(dims),
                 [](DimRef dim) { return dim.axis != kNone; });
  }
  return dims;
}

Dimensions::Dims Dimensions::dims_of(const std::vector<AxisSet>& groups) const {
  Dims dims;
  for (const AxisSet group : groups) {
    for (const int axis : members(group)) {
      for (int dim = 0; dim < std::ssize(entry_.extents(axis)); ++dim) dims.push_back({axis, dim});
    }
  }
  return dims;
}

size_t Dimensions::position(const DimRef& dim) const {
  const auto same = [&](const DimRef& other) {
    return other.axis == dim.axis && other.index == dim.index;
  };
  return std::find_if(dims_.begin(), dims_.end(), same) - dims_.begin();
}

Sizes Dimensions::sorting_order(const Dims& dims) const {
  Sizes order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return position(dims[a]) < position(dims[b]); });
  return order;
}

std::vector<Sym> Dimensions::shape_along(AxisSet axes) const {
  std::vector<Sym> shape;
  shape.reserve(dims_.size());
  for (const DimRef& dim : dims_) shape.push_back(contains(axes, dim.axis) ? extent(dim) : 1);
  return shape;
}

Sym Dimensions::size(AxisSet axes) const {
  Sym product = 1;
  for (const Sym& extent : shape_along(axes)) product = apply(Primitive::Mul, product, extent);
  return product;
}

Sizes Dimensions::positions(AxisSet axes) const {
  Sizes found;
  for (size_t dim = 0; dim < dims_.size(); ++dim) {
    if (contains(axes, dims_[dim].axis)) found.push_back(static_cast<int64_t>(dim));
  }
  return found;
}

Value Dimensions::line_up(Value tensor, const Dims& own, AxisSet axes) {
  const Sizes order = sorting_order(own);
  if (!std::is_sorted(order.begin(), order.end())) {
    std::vector<Sym> split;
    split.reserve(own.size());
    for (const DimRef& dim : own) split.push_back(extent(dim));
    tensor = tracer_.permute(tracer_.reshape(tensor, split), order);
  }
  return tracer_.reshape(tensor, shape_along(axes));
}

Value Dimensions::arrange(Value value, const Dims& own, AxisSet axes) {
  const Sizes order = sorting_order(own);
  Sizes inverse(order.size());
  for (size_t dim = 0; dim < order.size(); ++dim) inverse[order[dim]] = static_cast<int64_t>(dim);
  std::vector<Sym> squeezed;
  for (const int64_t dim : order) squeezed.push_back(extent(own[dim]));
  return tracer_.permute(tracer_.reshape(filled(value, axes), squeezed), inverse);
}

Value Dimensions::filled(Value value, AxisSet axes) {
  return tracer_.expand(value, shape_along(axes));
}

Value Dimensions::from_slot(Value tensor, const Slot& slot) {
  if (slot.broadcasts) tensor = tracer_.expand(tensor, entry_.shape(slot));
  return line_up(tensor, dims_of(slot), slot.axes());
}

Value Dimensions::to_slot(Value value, const Slot& slot) {
  return tracer_.reshape(arrange(value, dims_of(slot), slot.axes()), entry_.shape(slot));
}

Value Dimensions::grouped(Value value, const std::vector<AxisSet>& groups) {
  std::vector<Sym> shape;
  shape.reserve(groups.size());
  for (const AxisSet group : groups) shape.push_back(size(group));
  return tracer_.reshape(arrange(value, dims_of(groups), united(groups)), shape);
}

Value Dimensions::ungrouped(Value tensor, const std::vector<AxisSet>& groups) {
  return line_up(tensor, dims_of(groups), united(groups));
}

}  // namespace halograd::internal
