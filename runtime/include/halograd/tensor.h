#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "halograd/device.h"
#include "halograd/dtype.h"
#include "halograd/error.h"

namespace halograd {

namespace internal {
struct TensorBody;
}  // namespace internal

using Sizes = std::vector<int64_t>;
inline constexpr int kMaxRank = 64;

/// A handle to strided memory. Copies of a handle, and views, share that memory.
class HG_API Tensor {
 public:
  /// No tensor: an optional argument that is left out.
  Tensor() = default;

  static Tensor empty(const Sizes& shape, DType dtype = DType::F32, Device device = {});
  /// `strides` count elements.
  static Tensor empty_strided(const Sizes& shape, const Sizes& strides, DType dtype = DType::F32,
                              Device device = {});
  static Tensor full(const Sizes& shape, double value, DType dtype = DType::F32,
                     Device device = {});
  static Tensor zeros(const Sizes& shape, DType dtype = DType::F32, Device device = {}) {
    return full(shape, 0, dtype, device);
  }
  /// Views the caller's memory, which must outlive all uses. Empty `strides` mean row-major.
  static Tensor borrow(void* data, const Sizes& shape, const Sizes& strides, DType dtype,
                       Device device = {});
  /// Copies `values` in row-major order.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Sizes& shape) {
    const Tensor flat = empty({static_cast<int64_t>(values.size())}, dtype_of<T>());
    std::copy(values.begin(), values.end(), flat.data<T>());
    return flat.reshape(shape);
  }

  [[nodiscard]] bool defined() const { return body_ != nullptr; }
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] const Sizes& shape() const;
  [[nodiscard]] const Sizes& strides() const;
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  [[nodiscard]] int64_t size(int64_t dim) const;
  [[nodiscard]] int64_t numel() const;
  [[nodiscard]] bool is_contiguous() const;

  /// The first element, on the tensor's device. The tape cannot see writes through this pointer.
  [[nodiscard]] void* raw_data() const;
  /// The same, for a tensor on the CPU.
  template <class T>
  [[nodiscard]] T* data() const {
    expect_dtype(dtype_of<T>());
    return static_cast<T*>(raw_data());
  }
  /// The elements in row-major order, converted to T.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const Tensor dense = detach().to(Device()).to(dtype_of<T>()).contiguous();
    return std::vector<T>(dense.data<T>(), dense.data<T>() + numel());
  }
  /// The only element.
  [[nodiscard]] double item() const;

  [[nodiscard]] Tensor permute(const Sizes& dims) const;
  [[nodiscard]] Tensor transpose(int64_t dim0, int64_t dim1) const;
  [[nodiscard]] Tensor t() const { return transpose(-2, -1); }
  [[nodiscard]] Tensor expand(const Sizes& shape) const;
  [[nodiscard]] Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  /// A view where the strides allow one, and else a copy. One extent may be -1.
  [[nodiscard]] Tensor reshape(const Sizes& shape) const;
  /// This tensor if it is row-major, and else a copy that is.
  [[nodiscard]] Tensor contiguous() const;
  /// This tensor if it has the dtype, and else a converted copy.
  [[nodiscard]] Tensor to(DType dtype) const;
  /// This tensor if it is on the device, and else a dense copy there.
  [[nodiscard]] Tensor to(Device device) const;
  /// A dense copy with the same order of dimensions in memory.
  [[nodiscard]] Tensor clone() const;
  /// Overwrites this tensor, with broadcasting and conversion, from any device.
  void copy_from(const Tensor& source) const;

  /// A view of this tensor with respect to which grad() can differentiate.
  [[nodiscard]] Tensor with_grad() const;
  [[nodiscard]] bool requires_grad() const;
  /// A view that the tape does not follow.
  [[nodiscard]] Tensor detach() const;

  /// Internal.
  explicit Tensor(std::shared_ptr<const internal::TensorBody> body) : body_(std::move(body)) {}
  [[nodiscard]] const internal::TensorBody& body() const {
    if (body_ == nullptr) refuse_undefined();
    return *body_;
  }

 private:
  [[noreturn]] static void refuse_undefined();
  void expect_dtype(DType wanted) const;

  std::shared_ptr<const internal::TensorBody> body_;
};

using Tensors = std::vector<Tensor>;

}  // namespace halograd
