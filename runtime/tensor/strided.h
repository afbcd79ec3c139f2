// Tensors as memory alone, below the tape.
#pragma once

#include <atomic>
#include <memory>

#include "halograd/sym.h"
#include "halograd/tensor.h"
#include "runtime/tensor/tensor_layout.h"

namespace halograd::internal {

class DeviceScope;
struct TapeNode;

struct TensorBody {
  TensorBody(char* first, SharedLayout arrangement, Device on = {})
      : data(first), layout(std::move(arrangement)), device(on) {}
  TensorBody(const TensorBody&) = delete;
  TensorBody& operator=(const TensorBody&) = delete;
  ~TensorBody() = default;

  /// The body that stands for the memory: this one, unless it is a view.
  [[nodiscard]] const TensorBody& storage() const { return base.defined() ? base.body() : *this; }

  char* data;  ///< Null in a tensor that stands for its shape only.
  SharedLayout layout;
  Device device;
  Tensor base;  ///< Of a view. The tape never follows it, so no node can hold itself alive.
  std::shared_ptr<TapeNode> node;  ///< Set if the tape follows this tensor.
  int node_output = 0;

  // Of a storage.
  bool owned = false;
  mutable std::atomic<uint64_t> version{0};  ///< Counts the writes that the runtime knows of.
};

inline const TensorLayout& layout_of(const Tensor& tensor) { return *tensor.body().layout; }

/// The layout must have no negative strides. `op` is for the error if there is no memory.
Tensor new_tensor(std::string_view op, const SharedLayout& layout, const Device& device = {});
Tensor borrowed(void* data, SharedLayout layout, Device device = {});
Tensor checked_borrow(void* data, std::span<const int64_t> shape, std::span<const int64_t> strides,
                      DType dtype, Device device = {});
inline Tensor shape_only(const Tensor& tensor) {
  return borrowed(nullptr, tensor.body().layout, tensor.body().device);
}

/// Another arrangement of the same memory, which the tape follows only if there is a `node`.
Tensor view_of(const Tensor& base, SharedLayout layout, int64_t bytes = 0,
               std::shared_ptr<TapeNode> node = nullptr, int node_output = 0);
Tensor view_of(const Tensor& base, Sizes shape, Sizes strides, int64_t offset = 0);

inline bool has_values(const Tensor& tensor) {
  return tensor.body().data != nullptr || layout_of(tensor).numel == 0;
}
TensorSpec spec_of(const Tensor& tensor);

/// A tensor that stands for its shape only may take part in a call on any device.
inline bool can_serve_on(const Tensor& tensor, Device device) {
  const TensorBody& body = tensor.body();
  return body.device == device || (body.data == nullptr && body.device == Device());
}
/// Refuses a tensor that cannot. `other` names what lies on the device.
[[noreturn]] void refuse_device(std::string_view op, std::string_view argument,
                                const Tensor& tensor, std::string_view other, Device device);
/// Says that the scope's work reads or writes the tensor.
void note_use(DeviceScope& scope, const Tensor& tensor);

/// Whether the spans of addresses meet, which interleaved tensors' do too.
bool may_overlap(const Tensor& a, const Tensor& b);
bool same_elements(const Tensor& a, const Tensor& b);
inline bool repeats_elements(const Tensor& tensor) { return layout_of(tensor).repeats; }

}  // namespace halograd::internal
