#include "runtime/plan/fit.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ops/ir/stored_dtypes.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread_pool.h"
#include "runtime/plan/plan_log.h"

namespace halograd::internal {
namespace {

bool is_preferred(const BufferDim& inner, InnerStride rule) {
  return inner.stride == 1 || (inner.stride == 0 && rule == InnerStride::UnitOrSplat);
}

/// A device scatters atomically. The order shows only in a sum of reals that differ.
bool depends_on_order(const BoundCall& call, const Kernel& kernel, const Slot& written) {
  if (kernel.pattern != "scatter" || written.type != ValueType::Real || !is_floating(call.dtype))
    return false;
  const std::vector<Node>& nodes = call.variant->nodes;
  const Node& value = nodes[written.value];
  return !value.is<ir::Scatter>() ||
         (value.primitive() == Primitive::Add && !nodes[value.args[0]].uniform);
}

}  // namespace

Fit::Fit(const Geometry& geometry, const Kernel& kernel, int paired_dim)
    : geometry_(std::make_unique<Geometry>(geometry)),
      kernel_(&kernel),
      loop_dims_(kernel.loops.size()) {
  for (const StridedAxis& strided : kernel.strided_axes) geometry_->join(strided);
  if (paired_dim != kNone) geometry_->pair(kernel, paired_dim);
  for (size_t loop = 0; loop < kernel.loops.size(); ++loop) {
    const auto same_axes = [&](const Loop& other) { return other.axes == kernel.loops[loop].axes; };
    if (std::none_of(kernel.loops.begin(), kernel.loops.begin() + static_cast<long>(loop),
                     same_axes)) {
      fill_loops(loop);
    }
  }
  for (const Buffer& buffer : kernel.buffers) passages_.push_back(passage_for(buffer));
}

Fit::Passage Fit::passage_for(const Buffer& buffer) {
  const BoundCall& call = geometry_->call;
  const Slot& slot = call.variant->slots[buffer.slot];
  const Geometry::View& view = geometry_->views[buffer.slot];
  DType wanted = slot.type == ValueType::Real ? compute_dtype(call.dtype)
                                              : call.dtype_of(slot, geometry_->entry);
  const bool converts_itself =
      !view.empty &&
      std::ranges::count(stored_dtypes(buffer, arithmetic_of(call.dtype)), view.dtype) != 0;
  if (converts_itself) wanted = view.dtype;
  Passage passage = direct(buffer);
  const bool misfits = passage.staged || view.pair_stride;
  if (is_on_device() && !misfits && buffer.inner_stride != InnerStride::Any &&
      !is_preferred(passage.dims[0], buffer.inner_stride)) {
    int64_t elements = 1;
    for (const BufferDim& dim : passage.dims) elements *= dim.extent;
    copied_ += elements;
  }
  if (misfits || view.dtype != wanted) passage = staged(buffer);
  if (misfits) copied_ += passage.elements;
  passage.dtype = wanted;
  if (view.empty) {
    passage.staged = false;
    for (BufferDim& dim : passage.dims) dim.stride = 0;
  }
  return passage;
}

bool Fit::is_too_long(const Passage& passage) const {
  const auto is_long = [](const BufferDim& dim) { return std::abs(dim.stride) > kLargestExtent; };
  return std::ranges::any_of(passage.dims, is_long) ||
         (is_on_device() && span_of(passage.dims) > kLargestExtent);
}

void Fit::stage_long_strides() {
  for (size_t index = 0; index < passages_.size(); ++index) {
    Passage& passage = passages_[index];
    if (!is_too_long(passage)) continue;
    const DType dtype = passage.dtype;
    passage = staged(kernel_->buffers[index]);
    passage.dtype = dtype;
  }
}

int64_t Fit::touched() const {
  int64_t total = 0;
  for (const Passage& passage : passages_) {
    int64_t elements = 1;
    for (const BufferDim& dim : passage.dims) elements *= dim.extent;
    total += elements;
  }
  return total;
}

int64_t Fit::touched_with_gaps() const {
  int64_t total = 0;
  for (size_t index = 0; index < passages_.size(); ++index) {
    const std::vector<BufferDim>& dims = passages_[index].dims;
    if (dims.empty() || !contains(kernel_->buffers[index].dims[0], 0) ||
        std::abs(dims[0].stride) <= 1)
      continue;
    int64_t elements = 1;
    for (const BufferDim& dim : dims) elements *= dim.extent;
    total += elements;
  }
  return total;
}

int64_t Fit::staged_bytes() const {
  int64_t total = 0;
  for (const Passage& passage : passages_) {
    if (passage.staged)
      total += passage.elements * static_cast<int64_t>(element_size(passage.dtype));
  }
  return total;
}

bool Fit::is_within_limits() const {
  for (size_t loop = 0; loop < loop_dims_.size(); ++loop) {
    if (extent(loop) > kLargestExtent) return false;
  }
  return std::ranges::all_of(passages_, [&](const Passage& passage) {
    return std::ranges::all_of(passage.dims, &BufferDim::fits) && !is_too_long(passage);
  });
}

/// A short copy of a constant is made at once.
Address Fit::stage(Plan& plan, const Passage& passage, const Geometry::View& source) {
  constexpr int64_t kMostConstants = 1024;
  if (source.pair_stride) {
    std::vector<CopyDim> dims = passage.copy;
    for (CopyDim& dim : dims) dim.to_stride *= 2;
    dims.push_back({2, 1, *source.pair_stride});
    const Address pairs = plan.add_temporary(passage.elements, DType::F32);
    plan_copy(plan, {pairs, DType::BF16}, {source.address, DType::BF16}, std::move(dims));
    return pairs;
  }
  if (plan.constant_at(source.address) != nullptr && passage.elements <= kMostConstants) {
    const Address copy =
        plan.add_constant(passage.elements * static_cast<int64_t>(element_size(passage.dtype)));
    copy_elements(plan.constant_at(copy), passage.dtype, plan.constant_at(source.address),
                  source.dtype, passage.copy);
    return copy;
  }
  const Address copy = plan.add_temporary(passage.elements, passage.dtype);
  plan_copy(plan, {copy, passage.dtype}, {source.address, source.dtype}, passage.copy);
  return copy;
}

void Fit::emit(Plan& plan, hg_kernel entry) const {
  const Plan::Scope scope(plan);
  auto call = std::make_unique<KernelCall>(plan, entry, touched() >= kFewestThreadedElements);
  for (size_t loop = 0; loop < loop_dims_.size(); ++loop) {
    if (const int fixed = kernel_->loops[loop].fixed; fixed != 0 && fixed != extent(loop))
      fail(plan.op(), "its tensors", "need a cut of a fixed loop", ErrorKind::Unsupported);
    call->add_extent(extent(loop));
  }
  for (const NodeId scalar : kernel_->scalars)
    call->add_scalar(plan.add_scalar(geometry_->call, geometry_->entry, scalar));

  std::vector<Address> addresses;
  for (size_t index = 0; index < passages_.size(); ++index) {
    const Passage& passage = passages_[index];
    const Buffer& buffer = kernel_->buffers[index];
    const Geometry::View& view = geometry_->views[buffer.slot];
    addresses.push_back(view.empty        ? plan.nothing()
                        : !passage.staged ? view.address
                        : buffer.written && !kernel_->updates
                            ? plan.add_temporary(passage.elements, passage.dtype)
                            : stage(plan, passage, view));
    call->add_buffer(addresses.back(), passage.dims, stored_code_of(passage.dtype));
    if (buffer.is_kept && !passage.staged) call->keep_buffer();
    const Slot& slot = geometry_->call.variant->slots[buffer.slot];
    if (buffer.written && is_on_device() && depends_on_order(geometry_->call, *kernel_, slot))
      plan.note_unordered_sum(slot.role == Role::Temporary ? "its result" : slot.name.c_str());
  }
  plan.add(std::move(call));
  if (PlanLog* log = PlanLog::current()) log->add_kernel(*this);

  for (size_t index = 0; index < passages_.size(); ++index) {
    const Passage& passage = passages_[index];
    if (!kernel_->buffers[index].written || !passage.staged) continue;
    const Geometry::View& view = geometry_->views[kernel_->buffers[index].slot];
    std::vector<CopyDim> dims = passage.copy;
    for (CopyDim& dim : dims) std::swap(dim.to_stride, dim.from_stride);
    plan_copy(plan, {view.address, view.dtype}, {addresses[index], passage.dtype}, std::move(dims));
  }
}

/// The first tensor that is broadcast along neither dimension decides, and the lead goes first.
bool Fit::lies_inside(int a, int b) const {
  for (size_t turn = 0; turn <= kernel_->buffers.size(); ++turn) {
    const Sizes& strides =
        geometry_->views[kernel_->buffers[turn == 0 ? kernel_->lead : turn - 1].slot].strides;
    if (strides[a] != 0 && strides[b] != 0 && std::abs(strides[a]) != std::abs(strides[b])) {
      return std::abs(strides[a]) < std::abs(strides[b]);
    }
  }
  return false;
}

/// Shares out the dimensions among the loops that have the axes of loop `first`.
void Fit::fill_loops(size_t first) {
  const Loop& loop = kernel_->loops[first];
  Dims dims = geometry_->dims_of(loop.axes);
  for (size_t next = 1; next < dims.size() && !loop.ordered; ++next) {
    for (size_t i = next; i > 0 && lies_inside(dims[i], dims[i - 1]); --i)
      std::swap(dims[i], dims[i - 1]);
  }
  size_t current = first;
  for (size_t i = 0; i < dims.size(); ++i) {
    const auto breaks = [&](const Buffer& buffer) {
      return !geometry_->continues(buffer.slot, dims[i - 1], dims[i]);
    };
    if (i > 0 && std::any_of(kernel_->buffers.begin(), kernel_->buffers.end(), breaks)) {
      for (size_t later = current + 1; later < kernel_->loops.size(); ++later) {
        if (kernel_->loops[later].axes != loop.axes) continue;
        current = later;
        break;
      }
    }
    loop_dims_[current].push_back(dims[i]);
  }
}

Dims Fit::dims_along(AxisSet loops) const {
  Dims dims;
  for (size_t loop = 0; loop < loop_dims_.size(); ++loop) {
    if (!contains(loops, static_cast<int>(loop))) continue;
    dims.insert(dims.end(), loop_dims_[loop].begin(), loop_dims_[loop].end());
  }
  return dims;
}

/// The tensor as it is. `staged` is set if the kernel cannot take it so.
Fit::Passage Fit::direct(const Buffer& buffer) const {
  Passage passage;
  for (const AxisSet loops : buffer.dims) {
    const Dims dims = dims_along(loops);
    for (size_t i = 1; i < dims.size(); ++i) {
      passage.staged |= !geometry_->continues(buffer.slot, dims[i - 1], dims[i]);
    }
    passage.dims.push_back(
        {geometry_->size(dims), dims.empty() ? 1 : geometry_->stride(buffer.slot, dims[0])});
  }
  passage.staged |=
      !is_on_device() && buffer.inner_stride != InnerStride::Any && passage.dims[0].stride != 1;
  return passage;
}

/// A dense copy, in which a broadcast dimension stays broadcast wherever the kernel allows that.
/// Beyond the first, the dimensions keep their order in memory.
Fit::Passage Fit::staged(const Buffer& buffer) const {
  const Sizes& strides = geometry_->views[buffer.slot].strides;
  std::vector<size_t> order(buffer.dims.size());
  std::iota(order.begin(), order.end(), 0);
  // A contraction packs such an operand again, along any dimension.
  const bool is_packed = !is_on_device() && buffer.inner_stride == InnerStride::Any &&
                         kernel_->pattern == "contraction";
  const auto step = [&](size_t index) {
    const Dims dims = dims_along(buffer.dims[index]);
    if ((index == 0 && !is_packed) || dims.empty()) return int64_t{-1};
    const auto magnitude = [&](int dim) { return std::abs(strides[dim]); };
    return magnitude(is_packed ? std::ranges::min(dims, {}, magnitude) : dims[0]);
  };
  std::ranges::stable_sort(order, std::less(), step);

  Passage passage{.staged = true};
  passage.dims.resize(order.size());
  for (const size_t index : order) {
    const Dims dims = dims_along(buffer.dims[index]);
    const int64_t extent = geometry_->size(dims);
    const InnerStride rule = index == 0 && !is_on_device() ? buffer.inner_stride : InnerStride::Any;
    const bool broadcast =
        std::all_of(dims.begin(), dims.end(), [&](int dim) { return strides[dim] == 0; });
    if (broadcast && rule == InnerStride::Any) {
      passage.dims[index] = {extent, 0};
    } else if (broadcast && rule == InnerStride::UnitOrSplat && extent > kSplatLength) {
      passage.dims[index] = {extent, 0};
      passage.copy.push_back({kSplatLength, 1, 0});
      passage.elements = kSplatLength;
    } else {
      passage.dims[index] = {extent, passage.elements};
      for (const int dim : dims) {
        passage.copy.push_back({geometry_->extents[dim], passage.elements, strides[dim]});
        passage.elements *= geometry_->extents[dim];
      }
    }
  }
  return passage;
}

}  // namespace halograd::internal
