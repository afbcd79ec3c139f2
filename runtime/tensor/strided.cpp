#include "runtime/tensor/strided.h"

#include <array>

#include "runtime/base/errors.h"
#include "runtime/base/memory.h"
#include "runtime/device/device_scope.h"

namespace halograd::internal {

namespace {

/// The runtime's own memory, from allocate().
struct AllocatedBody : TensorBody {
  using TensorBody::TensorBody;
  AllocatedBody(const AllocatedBody&) = delete;
  AllocatedBody& operator=(const AllocatedBody&) = delete;
  ~AllocatedBody() { release(data); }
};

/// A small tensor is one allocation, of a size that malloc serves with no lock.
template <size_t Bytes>
struct SmallBody : TensorBody {
  static constexpr size_t kCacheLine = 64;

  explicit SmallBody(const SharedLayout& arrangement) : TensorBody(nullptr, arrangement) {
    data = room.data() + -reinterpret_cast<uintptr_t>(room.data()) % kCacheLine;
    owned = true;
  }

  std::array<char, Bytes + kCacheLine> room;
};

struct DeviceBody : TensorBody {
  DeviceBody(SharedBlock memory, const SharedLayout& arrangement, Device on)
      : TensorBody(memory->address, arrangement, on), block(std::move(memory)) {
    owned = true;
  }

  SharedBlock block;
};

[[gnu::noinline]] Tensor new_device_tensor(std::string_view op, const SharedLayout& layout,
                                           Device device) {
  return Tensor(std::make_shared<DeviceBody>(
      DeviceScope(op, device).allocate("its result", layout->high), layout, device));
}

}  // namespace

Tensor new_tensor(std::string_view op, const SharedLayout& layout, const Device& device) {
  if (device != Device()) [[unlikely]]
    return new_device_tensor(op, layout, device);
  if (layout->high <= 768 && !has_callers_allocator()) {
    if (layout->high <= 64) return Tensor(std::make_shared<SmallBody<64>>(layout));
    return Tensor(std::make_shared<SmallBody<768>>(layout));
  }
  auto body = std::make_shared<AllocatedBody>(nullptr, layout);
  body->data = static_cast<char*>(allocate_or_refuse(op, "its result", body->layout->high));
  body->owned = true;
  return Tensor(std::move(body));
}

Tensor borrowed(void* data, SharedLayout layout, Device device) {
  return Tensor(
      std::make_shared<const TensorBody>(static_cast<char*>(data), std::move(layout), device));
}

Tensor checked_borrow(void* data, std::span<const int64_t> shape, std::span<const int64_t> strides,
                      DType dtype, Device device) {
  if (device != Device()) check_device("borrow", device);
  SharedLayout layout = checked_layout("borrow", dtype, shape, strides);
  if (reinterpret_cast<uintptr_t>(data) % element_size(dtype) != 0) {
    fail("borrow", "data", "is not aligned to its elements' size");
  }
  return borrowed(data, std::move(layout), device);
}

Tensor view_of(const Tensor& base, SharedLayout layout, int64_t bytes,
               std::shared_ptr<TapeNode> node, int node_output) {
  const TensorBody& viewed = base.body();
  auto body = std::make_shared<TensorBody>(viewed.data == nullptr ? nullptr : viewed.data + bytes,
                                           std::move(layout), viewed.device);
  body->base = viewed.base.defined() ? viewed.base : base;
  body->node = std::move(node);
  body->node_output = node_output;
  return Tensor(std::move(body));
}

Tensor view_of(const Tensor& base, Sizes shape, Sizes strides, int64_t offset) {
  return view_of(base, make_layout(base.dtype(), std::move(shape), std::move(strides)),
                 offset * static_cast<int64_t>(element_size(base.dtype())));
}

TensorSpec spec_of(const Tensor& tensor) {
  return {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}};
}

void refuse_device(std::string_view op, std::string_view argument, const Tensor& tensor,
                   std::string_view other, Device device) {
  fail(op, argument,
       "is on " + tensor.device().name() + ", but " + std::string(other) + " is on " +
           device.name());
}

void note_use(DeviceScope& scope, const Tensor& tensor) {
  const TensorBody& storage = tensor.body().storage();
  if (storage.owned && !is_cpu(storage.device))
    scope.uses(static_cast<const DeviceBody&>(storage).block);
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const TensorBody& one = a.body();
  const TensorBody& other = b.body();
  if (one.data == nullptr || other.data == nullptr) return false;
  if (one.layout->numel == 0 || other.layout->numel == 0) return false;
  return std::less()(one.data + one.layout->low, other.data + other.layout->high) &&
         std::less()(other.data + other.layout->low, one.data + one.layout->high);
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.raw_data() != b.raw_data() || a.dtype() != b.dtype() || a.shape() != b.shape())
    return false;
  for (int dim = 0; dim < a.rank(); ++dim) {
    if (a.shape()[dim] > 1 && a.strides()[dim] != b.strides()[dim]) return false;
  }
  return true;
}

}  // namespace halograd::internal
