// The array library on the other side of a call: how to see its tensors, and how to hand it ours.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halograd/halograd.h"
#include "halograd/op.h"
#include "runtime/base/c_calls.h"

namespace halograd::python {

namespace nb = nanobind;

/// As both NumPy and PyTorch spell them, in the order of DType.
inline constexpr std::array kDTypeNames = {"bool",  "uint8",   "int8",     "int16",   "int32",
                                           "int64", "float16", "bfloat16", "float32", "float64"};

/// A tensor without its data. Extents are numbers or, where a call allows it, names of symbols.
struct Spec {
  nb::object dtype;
  nb::object shape;
  nb::object strides;
};

/// Whatever keeps borrowed memory valid during a call.
using Loans = std::vector<std::shared_ptr<void>>;

class Host {
 public:
  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  /// Undefined if the value is no tensor. An exception's message lacks the op and the argument.
  virtual Tensor view(nb::handle value, bool written, Loans& loans) const = 0;
  /// Shares a tensor whose memory the runtime owns.
  [[nodiscard]] virtual nb::object adopt(const Tensor& tensor) const = 0;
  [[nodiscard]] virtual DType dtype_from(nb::handle value) const = 0;
  [[nodiscard]] virtual nb::object dtype_object(DType dtype) const = 0;
  /// The exception type for ErrorKind::InvalidArgument.
  [[nodiscard]] virtual PyObject* invalid_argument() const = 0;

  /// Runs `body`, and raises its errors as this library would.
  template <class Body>
  auto guarded(Body body) const {
    try {
      return body();
    } catch (const Error& error) {
      raise(error);
    }
  }

 private:
  [[noreturn]] void raise(const Error& error) const;
};

Sizes sizes_of(nb::handle values);
/// Refuses other devices than the CPU and those taken, and dtypes that halograd lacks.
Tensor borrow_dlpack(const hg_tensor& tensor, bool takes_cuda = false);

/// The tensor if the runtime owns its memory, and else a copy.
Tensor owned(const Tensor& tensor);

template <class Range>
nb::tuple tuple_of(const Range& range) {
  auto entries = nb::steal<nb::tuple>(PyTuple_New(std::ssize(range)));
  if (!entries.is_valid()) throw nb::python_error();
  Py_ssize_t index = 0;
  for (const auto& entry : range)
    PyTuple_SetItem(entries.ptr(), index++, nb::cast(entry).release().ptr());
  return entries;
}

void bind_numpy(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_batches(nb::class_<Host>& host);
void bind_derivatives(nb::class_<Host>& host);
void bind_graphs(nb::module_& module, nb::class_<Host>& host);
void bind_symbolic(nb::module_& module, nb::class_<Host>& host);

}  // namespace halograd::python
