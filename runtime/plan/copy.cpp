#include "runtime/plan/copy.h"

#include <cstdlib>

#include "runtime/base/errors.h"
#include "runtime/base/inline_vector.h"
#include "runtime/base/per_thread.h"
#include "runtime/base/profile.h"
#include "runtime/base/thread_pool.h"
#include "runtime/device/device_scope.h"
#include "runtime/packs/isa.h"
#include "runtime/plan/kernel_call.h"
#include "runtime/plan/transfer.h"
#include "runtime/tensor/strided.h"

/// By instruction set, and then by source and destination dtype. Null where a pair passes through a
/// third dtype. The kernels that transpose follow, by dtype, and then those that weave.
extern "C" const hg_kernel* const
    hg_copy_kernels[HG_ISA_COUNT];  // NOLINT(modernize-avoid-c-arrays)

namespace halograd::internal {
namespace {

constexpr size_t kKernelDims = 3;

hg_kernel kernel_for(const Plan& plan, DType from, DType to, const std::vector<CopyDim>& dims) {
  static const int isa =
      choose_isa("halograd", [](int level) { return hg_copy_kernels[level] != nullptr; });
  const bool transposes = from == to && dims[0].to_stride == 1 && dims[1].from_stride == 1 &&
                          dims[0].from_stride > 1 &&
                          std::min(dims[0].extent, dims[1].extent) >= kTransposedSide;
  const bool weaves = from == to && !plan.is_on_device() && dims[0].from_stride == 1 &&
                      dims[0].extent >= kWovenRun && dims[1].to_stride == 1 &&
                      dims[0].to_stride == dims[1].extent && dims[1].extent <= kMostWoven;
  const size_t row = weaves       ? kAllDTypes.size() + 1
                     : transposes ? kAllDTypes.size()
                                  : static_cast<size_t>(from);
  const hg_kernel* table =
      plan.is_on_device() ? device_copy_kernels(plan.op(), plan.device()) : hg_copy_kernels[isa];
  return table[row * kAllDTypes.size() + static_cast<size_t>(to)];
}

/// Puts the destination's densest dimension first and the source's second, merging what it can.
std::vector<CopyDim> simplified(std::vector<CopyDim> dims, bool on_device) {
  std::erase_if(dims, [](const CopyDim& dim) { return dim.extent == 1; });
  std::sort(dims.begin(), dims.end(), [](const CopyDim& a, const CopyDim& b) {
    return std::abs(a.to_stride) < std::abs(b.to_stride);
  });
  std::vector<CopyDim> merged;
  for (const CopyDim& dim : dims) {
    if (!merged.empty() && dim.to_stride == merged.back().extent * merged.back().to_stride &&
        dim.from_stride == merged.back().extent * merged.back().from_stride) {
      merged.back().extent *= dim.extent;
    } else {
      merged.push_back(dim);
    }
  }
  const auto dense = std::find_if(merged.begin(), merged.end(),
                                  [](const CopyDim& dim) { return dim.from_stride == 1; });
  const bool transposes = dense != merged.end() && dense != merged.begin();
  if (transposes) std::rotate(merged.begin() + 1, dense, dense + 1);
  // Each position along a dimension that the kernel does not take is a call.
  if (merged.size() > kKernelDims) {
    std::stable_sort(merged.begin() + (transposes ? 2 : 1), merged.end(),
                     [](const CopyDim& a, const CopyDim& b) { return a.extent > b.extent; });
  }
  // A few elements are no loop for a CPU.
  if (!on_device && merged.size() > 1 && merged[0].extent <= kMostWoven &&
      merged[1].extent > merged[0].extent)
    std::swap(merged[0], merged[1]);
  // The kernel takes the first few dimensions, except those whose strides are too long for it.
  const auto far = std::stable_partition(merged.begin(), merged.end(), [](const CopyDim& dim) {
    return std::max(std::abs(dim.to_stride), std::abs(dim.from_stride)) <= kLargestExtent;
  });
  merged.insert(far, kKernelDims - std::min<size_t>(far - merged.begin(), kKernelDims), {1, 0, 0});
  return merged;
}

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(element_size(dtype)); }

class Copy final : public Instruction {
 public:
  Copy(const Plan& plan, hg_kernel kernel, CopySide to, CopySide from,
       const std::vector<CopyDim>& dims)
      : call_(plan, kernel,
              2 * dims[0].extent * dims[1].extent * dims[2].extent >= kFewestThreadedElements),
        to_(to.address),
        from_(from.address) {
    std::array<BufferDim, kKernelDims> source{};
    std::array<BufferDim, kKernelDims> destination{};
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      const auto& [extent, to_stride, from_stride] = dims[dim];
      if (dim >= kKernelDims) {
        outer_.push_back(
            {extent, to_stride * bytes_of(to.dtype), from_stride * bytes_of(from.dtype)});
        calls_ *= extent;
        continue;
      }
      source.at(dim) = {extent, from_stride};
      destination.at(dim) = {extent, to_stride};
    }
    call_.add_buffer({0}, source);
    call_.add_buffer({1}, destination);
    const int64_t each = 2 * dims[0].extent * dims[1].extent * dims[2].extent;
    spreads_calls_ = !plan.is_on_device() && each < kFewestThreadedElements &&
                     each * calls_ >= kFewestThreadedElements;
  }

  void run(const RunState& state) const override {
    char* to = state.at(to_);
    char* from = state.at(from_);
    if (outer_.empty()) return call_.run({std::array{from, to}.data(), nullptr});
    parallel_for(calls_, spreads_calls_, [&](int64_t position) {
      std::array buffers{from, to};
      for (const CopyDim& dim : outer_) {
        buffers[0] += position % dim.extent * dim.from_stride;
        buffers[1] += position % dim.extent * dim.to_stride;
        position /= dim.extent;
      }
      call_.run({buffers.data(), nullptr});
    });
  }

 private:
  KernelCall call_;
  Address to_;
  Address from_;
  std::vector<CopyDim> outer_;  ///< With strides in bytes.
  int64_t calls_ = 1;
  bool spreads_calls_ = false;  ///< Each is too short to use the threads itself.
};

class DriverCopy final : public Instruction {
 public:
  DriverCopy(Address to, Address from, int64_t bytes) : to_(to), from_(from), bytes_(bytes) {}

  void run(const RunState& state) const override {
    DeviceScope::innermost().copy_within(state.at(to_), state.at(from_), bytes_);
  }

 private:
  Address to_;
  Address from_;
  int64_t bytes_;
};

bool is_one_stretch(const std::vector<CopyDim>& dims) {
  return std::all_of(dims.begin() + 1, dims.end(),
                     [](const CopyDim& dim) { return dim.extent == 1; }) &&
         (dims[0].extent == 1 || (dims[0].to_stride == 1 && dims[0].from_stride == 1));
}

/// The dimension to halve if a device's kernel cannot span its share of the copy, or else kNone.
int dim_to_halve(const Plan& plan, const std::vector<CopyDim>& dims) {
  std::array<BufferDim, kKernelDims> longer{};
  for (size_t dim = 0; dim < kKernelDims; ++dim) {
    const auto& [extent, to_stride, from_stride] = dims[dim];
    longer.at(dim) = {extent, std::max({std::abs(to_stride), std::abs(from_stride), int64_t{1}})};
  }
  if (span_of(longer) <= kLargestExtent) return kNone;
  if (span_of(longer) > kMostElementsInPieces) refuse_too_many_pieces(plan.op());
  const auto reach = [](const BufferDim& dim) { return (dim.extent - 1) * dim.stride; };
  return static_cast<int>(std::ranges::max_element(longer, {}, reach) - longer.begin());
}

/// Copies each distinct source element once, into `middle`, and then copies that on. The order
/// changes in the leg that does not convert.
void plan_copy_through(Plan& plan, DType middle, CopySide to, CopySide from,
                       std::vector<CopyDim> dims) {
  std::vector<CopyDim> first_leg;
  int64_t count = 1;
  if (middle == to.dtype)
    std::ranges::sort(dims, {}, [](const CopyDim& dim) { return std::abs(dim.from_stride); });
  for (CopyDim& dim : dims) {
    if (dim.from_stride == 0) continue;
    first_leg.push_back({dim.extent, count, dim.from_stride});
    dim.from_stride = count;
    count *= dim.extent;
  }
  const Plan::Scope scope(plan);
  const CopySide between{plan.add_temporary(count, middle), middle};
  plan_copy(plan, between, from, std::move(first_leg));
  plan_copy(plan, to, between, std::move(dims));
}

void plan_copy_in_pieces(Plan& plan, CopySide to, CopySide from, std::vector<CopyDim> dims,
                         size_t dim, int64_t length) {
  const auto [extent, to_stride, from_stride] = dims[dim];
  for (int64_t start = 0; start < extent; start += length) {
    dims[dim].extent = std::min(length, extent - start);
    plan_copy(plan, {to.address + start * to_stride * bytes_of(to.dtype), to.dtype},
              {from.address + start * from_stride * bytes_of(from.dtype), from.dtype}, dims);
  }
}

std::vector<CopyDim> dims_between(const TensorLayout& to, const TensorLayout& from) {
  std::vector<CopyDim> dims;
  dims.reserve(to.shape.size());
  for (size_t dim = 0; dim < to.shape.size(); ++dim)
    dims.push_back({to.shape[dim], to.strides[dim], from.strides[dim]});
  return dims;
}

void run_copy(const Plan& plan, void* to, const void* from) {
  if (to == nullptr || from == nullptr) fail("copy", "tensor", "has no data");
  const OpTimer timer("copy");
  InlineVector<char*, 8> buffers(plan.buffer_count());
  buffers[0] = static_cast<char*>(to);
  buffers[1] = static_cast<char*>(const_cast<void*>(from));
  plan.run(buffers);
}

struct RecentCopies {
  struct Entry {
    SharedLayout to;
    SharedLayout from;
    std::shared_ptr<const Plan> plan;
  };
  std::array<Entry, 64> entries;
};

}  // namespace

void plan_copy(Plan& plan, CopySide to, CopySide from, std::vector<CopyDim> dims) {
  if (std::any_of(dims.begin(), dims.end(), [](const CopyDim& dim) { return dim.extent == 0; }))
    return;
  dims = simplified(std::move(dims), plan.is_on_device());
  if (plan.is_on_device()) {
    if (from.dtype == to.dtype && is_one_stretch(dims)) {
      return plan.add(std::make_unique<DriverCopy>(to.address, from.address,
                                                   dims[0].extent * bytes_of(to.dtype)));
    }
    if (const int dim = dim_to_halve(plan, dims); dim != kNone) {
      const int64_t length = (dims[dim].extent + 1) / 2;
      return plan_copy_in_pieces(plan, to, from, std::move(dims), dim, length);
    }
  }
  for (size_t dim = 0; dim < kKernelDims; ++dim) {
    if (dims[dim].extent <= kLargestExtent) continue;
    if (dims[dim].extent > kMostElementsInPieces) refuse_too_many_pieces(plan.op());
    return plan_copy_in_pieces(plan, to, from, std::move(dims), dim, int64_t{1} << 30);
  }
  const hg_kernel kernel = kernel_for(plan, from.dtype, to.dtype, dims);
  if (kernel == nullptr) {
    const DType middle =
        compute_dtype(compute_dtype(from.dtype) == from.dtype ? to.dtype : from.dtype);
    return plan_copy_through(plan, middle, to, from, std::move(dims));
  }
  // Only kernels that do not convert have fast paths for fills and transposes.
  constexpr int64_t kWorthTwoPasses = 1024;
  if (!plan.is_on_device() && from.dtype != to.dtype) {
    if (dims[0].from_stride == 0 && dims[0].extent > kWorthTwoPasses)
      return plan_copy_through(plan, to.dtype, to, from, std::move(dims));
    const bool turns =
        dims[0].to_stride == 1 && dims[0].from_stride > 1 && dims[1].from_stride == 1;
    if (turns && std::min(dims[0].extent, dims[1].extent) >= kTransposedSide &&
        dims[0].extent * dims[1].extent > kWorthTwoPasses) {
      const DType narrower = bytes_of(from.dtype) < bytes_of(to.dtype) ? from.dtype : to.dtype;
      return plan_copy_through(plan, narrower, to, from, std::move(dims));
    }
  }
  plan.add(std::make_unique<Copy>(plan, kernel, to, from, dims));
}

void plan_copy(Plan& plan, const Operand& to, const Operand& from) {
  plan_copy(plan, {to.address, to.layout->dtype}, {from.address, from.layout->dtype},
            dims_between(*to.layout, *from.layout));
}

Operand plan_constant(Plan& plan, double value, DType dtype, const Sizes& shape) {
  const Address address = plan.is_on_device() ? plan_device_constant(plan, value, dtype)
                                              : plan.add_constant(bytes_of(dtype));
  if (!plan.is_on_device()) copy_elements(plan.constant_at(address), dtype, &value, DType::F64, {});
  return {address, make_layout(dtype, shape, Sizes(shape.size(), 0))};
}

void copy_elements(void* to, DType to_dtype, const void* from, DType from_dtype,
                   std::vector<CopyDim> dims) {
  if (std::any_of(dims.begin(), dims.end(), [](const CopyDim& dim) { return dim.extent == 0; }))
    return;
  Plan plan("copy", 2);
  plan_copy(plan, {{0}, to_dtype}, {{1}, from_dtype}, std::move(dims));
  run_copy(plan, to, from);
}

void copy_tensor(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  const Device device = to.body().device;
  if (device != from.body().device) return transfer(to, from);
  RecentCopies::Entry unremembered;
  auto* recent = per_thread<RecentCopies>();
  const uint64_t hash = hashed(hashed(0, layout_of(to).hash), layout_of(from).hash);
  RecentCopies::Entry& known =
      recent == nullptr ? unremembered : recent->entries[hash % recent->entries.size()];
  if (known.plan == nullptr || known.plan->device() != device.kind || *known.to != layout_of(to) ||
      *known.from != layout_of(from)) {
    const auto plan = std::make_shared<Plan>("copy", 2, device.kind);
    plan_copy(*plan, {{0}, to.body().layout}, {{1}, from.body().layout});
    known = {to.body().layout, from.body().layout, plan};
  }
  // A caller's pool may make other copies on this thread meanwhile.
  const std::shared_ptr<const Plan> held = known.plan;
  if (is_cpu(device)) return run_copy(*held, to.raw_data(), from.raw_data());
  DeviceScope scope("copy", device);
  note_use(scope, to);
  note_use(scope, from);
  run_copy(*held, to.raw_data(), from.raw_data());
}

Tensor copy_of(const Tensor& tensor, DType dtype) {
  if (dtype > kAllDTypes.back()) fail("to", "dtype", "is no dtype");
  const TensorLayout& layout = layout_of(tensor);
  const bool is_alike = layout.dtype == dtype && layout.numel > 0 && is_dense(layout) &&
                        std::ranges::count(layout.shape, 1) == 0;
  Tensor result = new_tensor("copy", is_alike ? tensor.body().layout : dense_like(layout, dtype),
                             tensor.device());
  copy_tensor(result, tensor);
  return result;
}

}  // namespace halograd::internal
