#include "runtime/plan/kernel_call.h"

#include "runtime/base/errors.h"
#include "runtime/base/inline_vector.h"
#include "runtime/base/thread_pool.h"
#include "runtime/device/kernel_context.h"
#include "runtime/plan/kept_stages.h"

namespace halograd::internal {
namespace {

/// As halide_buffer_t.
struct HalideBuffer {
  uint64_t device;
  const void* device_interface;
  void* host;
  uint64_t flags;
  uint32_t type;
  int32_t dimensions;
  const void* dim;
  void* padding;
};

// From halide_error_code_t.
constexpr int kOutOfBounds = -4;
constexpr int kOutOfMemory = -11;
constexpr int kRequirementFailed = -27;

}  // namespace

void refuse_too_many_pieces(std::string_view op) {
  fail(op, "its tensors", "need more than 2^42 elements in one pass", ErrorKind::Unsupported);
}

int64_t span_of(std::span<const BufferDim> dims) {
  double elements = 1;
  double reach = 0;
  for (const auto& [extent, stride] : dims) {
    elements *= static_cast<double>(extent);
    reach += static_cast<double>(extent - 1) * static_cast<double>(std::abs(stride));
  }
  return static_cast<int64_t>(std::min(std::max(elements, reach), 2.0 * kMostElementsInPieces));
}

int32_t KernelCall::narrowed(int64_t value) const {
  if (value < -kLargestExtent || value > kLargestExtent) {
    fail(op_, "its tensors",
         "need a loop or a stride of " + std::to_string(value) +
             " elements, which is beyond the kernels' 32 bits",
         ErrorKind::Unsupported);
  }
  return static_cast<int32_t>(value);
}

void KernelCall::add_buffer(Address address, std::span<const BufferDim> dims, uint32_t stored) {
  if (on_device_ && span_of(dims) > kLargestExtent) {
    fail(op_, "its tensors", "span more elements than a device's kernels count in 32 bits",
         ErrorKind::Unsupported);
  }
  buffers_.push_back(
      {address, static_cast<int32_t>(dims_.size()), static_cast<int32_t>(dims.size()), stored});
  for (const BufferDim& dim : dims)
    dims_.push_back({0, narrowed(dim.extent), narrowed(dim.stride), 0});
}

void KernelCall::keep_buffer() {
  kept_ = buffers_.back().address;
  for (const Dimension& dim : std::span(dims_).subspan(buffers_.back().first_dim))
    kept_layout_ = hashed(hashed(kept_layout_, dim.extent), dim.stride);
}

template <bool OnDevice>
inline int KernelCall::call(void* context, const RunState& state) const {
  InlineVector<const void*, 48> arguments;
  InlineVector<HalideBuffer, 16> buffers;
  InlineVector<int32_t, 16> extents;
  const void** argument = arguments.extend(1 + extents_.size() + scalars_.size() + buffers_.size());
  HalideBuffer* buffer = buffers.extend(buffers_.size());
  int32_t* extent = extents.extend(extents_.size());
  *argument++ = static_cast<const void*>(&context);
  for (const int32_t value : extents_) *argument++ = &(*extent++ = value);
  for (const size_t place : scalars_) *argument++ = &state.scalars[place];
  for (const auto& [address, first_dim, rank, stored] : buffers_) {
    *buffer = {.host = state.at(address),
               .type = stored,
               .dimensions = rank,
               .dim = dims_.data() + first_dim};
    if constexpr (OnDevice) buffer->device = reinterpret_cast<uintptr_t>(buffer->host);
    *argument++ = buffer++;
  }
  return kernel_(const_cast<void**>(arguments.data()));
}

void KernelCall::run(const RunState& state) const {
  if (on_device_) [[unlikely]]
    return run_on_device(state);
  if (state.kept != nullptr && kept_.buffer != kNone) return run_keeping(state);
  KernelContext context = kernel_context(threaded_);
  if (const int status = call<false>(&context, state)) refuse(status);
}

void KernelCall::run_keeping(const RunState& state) const {
  KeptStages::Stage& stage = state.kept->find(kernel_, state.at(kept_), kept_layout_);
  std::unique_lock lock(stage.filling, std::defer_lock);
  if (!stage.is_filled) lock.lock();
  KernelContext context = kernel_context(threaded_);
  context.kept = &stage.memory;
  context.hooks.is_kept = stage.is_filled ? 1 : 0;
  if (const int status = call<false>(&context, state)) refuse(status);
  if (lock.owns_lock()) stage.is_filled = true;
}

void KernelCall::run_on_device(const RunState& state) const {
  DeviceKernelContext context;
  const int status = call<true>(&context, state);
  if (context.failure != nullptr) std::rethrow_exception(context.failure);
  if (status != 0) refuse(status);
}

void KernelCall::refuse(int status) const {
  if (status == kDeclined) throw Declined();
  if (status == kOutOfMemory) {
    fail(op_, "its scratch space", "there is no memory for it", ErrorKind::OutOfMemory);
  }
  if (status == kOutOfBounds) {
    fail(op_, "its Halide code or schedule", "would reach outside a tensor at these sizes",
         ErrorKind::Unsupported);
  }
  if (status == kRequirementFailed) {
    fail(op_, "its sizes and attributes", "give positions beyond the kernels' 32 bits",
         ErrorKind::Unsupported);
  }
  fail(op_, "its kernel", "failed with Halide's code " + std::to_string(status),
       ErrorKind::Internal);
}

}  // namespace halograd::internal
