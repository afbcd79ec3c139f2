// PyTorch as a host. It is reached through Python, DLPack and a few functions that are looked up,
// so any libtorch will do.
#pragma once

#include <array>

#include "python/native/host.h"
#include "python/native/layout.h"
#include "runtime/tensor/tensor_layout.h"

namespace halograd::python {

struct ExchangeApi;

class TorchHost : public Host {
 public:
  /// `resize` gives an out= tensor a shape and strides. `recycled` gives a storage of some bytes.
  /// `cuda` is the module _cuda, or None for a host that refuses CUDA tensors.
  TorchHost(const nb::module_& torch, nb::callable resize, nb::callable recycled, nb::handle cuda);

  Tensor view(nb::handle value, bool written, Loans& loans) const override;
  [[nodiscard]] nb::object adopt(const Tensor& tensor) const override;
  [[nodiscard]] DType dtype_from(nb::handle value) const override;
  [[nodiscard]] nb::object dtype_object(DType dtype) const override;
  [[nodiscard]] PyObject* invalid_argument() const override { return PyExc_RuntimeError; }

  /// The value must be a tensor. What this points to lasts until that is changed.
  [[nodiscard]] hg_tensor described(nb::handle value) const;
  /// Gives memory to a tensor that has none, and gives PyTorch's tensor for it. The memory is
  /// PyTorch's, so that it can be resized and shared like any other.
  [[nodiscard]] nb::object allocate(Tensor& tensor, Device device, bool recycles = true) const;
  void resize(nb::handle tensor, const Sizes& shape, const Sizes& strides) const;
  void count_write(nb::handle tensor) const;
  [[nodiscard]] DType default_dtype() const;
  /// Whether tensors can have forward-mode tangents at all.
  [[nodiscard]] bool has_dual_level() const;

 private:
  [[nodiscard]] nb::object new_cpu_tensor(const internal::TensorLayout& layout,
                                          bool recycles) const;

  const ExchangeApi* exchange_;
  bool takes_cuda_;
  nb::object tensor_type_, default_dtype_, increment_version_, resize_, recycled_, is_neg_,
      set_storage_;
  nb::object forward_ad_, enter_dual_level_, exit_dual_level_;
  std::array<nb::object, kAllDTypes.size()> dtypes_;
};

/// Runs a call of ATen's into `results`, or fills that list if it is empty. Gives the bytes of the
/// first result.
int64_t run_for_aten(const TorchHost& host, const Op& op, const nb::list& values, Layout layout,
                     nb::list& results, bool in_place);

void bind_torch_shortcuts(nb::module_& module);
void bind_torch_programs(nb::module_& module, nb::class_<TorchHost, Host>& host);
void bind_torch_calls(nb::class_<TorchHost, Host>& host);

}  // namespace halograd::python
