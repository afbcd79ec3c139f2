// Takes any DLPack tensor or buffer, and gives NumPy arrays.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "python/native/arguments.h"
#include "python/native/gil.h"
#include "runtime/api/calls.h"

namespace halograd::python {
namespace {

/// Older DLPack has no flag for this, but the buffer protocol may tell.
bool has_read_only_buffer(nb::handle value) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_FULL_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const bool read_only = buffer.readonly != 0;
  PyBuffer_Release(&buffer);
  return read_only;
}

/// No such array exists unless its module has been imported.
bool is_masked(nb::handle value) {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy.ma");
  return module.is_valid() && nb::hasattr(module, "MaskedArray") &&
         nb::isinstance(value, module.attr("MaskedArray"));
}

/// For an array that DLPack does not export.
std::string why_unreadable(nb::handle value) {
  const nb::object dtype = nb::getattr(value, "dtype", nb::none());
  const std::string name = nb::str(dtype).c_str();
  if (nb::hasattr(dtype, "isnative")) {
    if (nb::cast<std::string>(dtype.attr("kind")).find_first_of("biuf") == std::string::npos)
      return "has the dtype " + name + ", which halograd lacks";
    if (!nb::cast<bool>(dtype.attr("isnative"))) {
      return "has the dtype " + name + ", whose byte order is " +
             (name.starts_with('>') ? "big" : "little") +
             "-endian and not this machine's; convert it with astype()";
    }
  }
  try {
    value.attr("__dlpack__")();
  } catch (const nb::python_error& error) {
    return std::string("cannot be read through DLPack: ") + nb::str(error.value()).c_str();
  }
  return "cannot be read through DLPack as it is";
}

template <class Framework>
nb::object export_as(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const hg_dtype dtype = internal::c_dtype(tensor.dtype());
  return nb::ndarray<Framework>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                tensor.strides().data(), {dtype.code, dtype.bits, dtype.lanes},
                                nb::device::cpu::value)
      .cast();
}

nb::object name_of_dtype(nb::handle value) {
  const nb::object dtype = nb::module_::import_("numpy").attr("dtype")(value);
  // NumPy computes it in Python, which may hand the GIL over.
  PyObject* name = or_wait_for_exit([&] { return PyObject_GetAttrString(dtype.ptr(), "name"); });
  if (name == nullptr) throw nb::python_error();
  return nb::steal(name);
}

class NumPyHost : public Host {
 public:
  Tensor view(nb::handle value, bool written, Loans& loans) const override {
    if (is_masked(value))
      throw nb::type_error("is a masked array, whose mask would be lost; call filled()");
    const auto array = std::make_shared<nb::ndarray<nb::ro>>();
    if (!nb::try_cast(value, *array, false)) {
      if (!nb::hasattr(value, "__dlpack__")) return {};
      throw Error(ErrorKind::Unsupported, why_unreadable(value));
    }
    // PyTorch exports a lazily negated tensor without its sign.
    if (nb::hasattr(value, "is_neg") && nb::cast<bool>(value.attr("is_neg")()))
      throw Error(ErrorKind::Unsupported, "is lazily negated; call resolve_neg()");
    if (nb::ndarray<> writable;
        written && (has_read_only_buffer(value) || !nb::try_cast(value, writable, false)))
      throw Error(ErrorKind::InvalidArgument, "is written, but is read-only");
    loans.push_back(array);
    const nb::dlpack::dtype dtype = array->dtype();
    return borrow_dlpack({const_cast<void*>(array->data()),
                          {array->device_type(), array->device_id()},
                          static_cast<int32_t>(array->ndim()),
                          {dtype.code, dtype.bits, dtype.lanes},
                          const_cast<int64_t*>(array->shape_ptr()),
                          const_cast<int64_t*>(array->stride_ptr()),
                          0});
  }

  [[nodiscard]] nb::object adopt(const Tensor& tensor) const override {
    // NumPy has no bfloat16.
    return tensor.dtype() == DType::BF16 ? export_as<nb::array_api>(tensor)
                                         : export_as<nb::numpy>(tensor);
  }

  [[nodiscard]] DType dtype_from(nb::handle value) const override {
    const nb::str name(value.equal(nb::str("bfloat16")) ? nb::borrow(value) : name_of_dtype(value));
    for (const DType dtype : kAllDTypes) {
      if (name.equal(dtype_object(dtype))) return dtype;
    }
    throw Error(ErrorKind::Unsupported, std::string("halograd has no ") + name.c_str());
  }

  [[nodiscard]] nb::object dtype_object(DType dtype) const override {
    return nb::str(kDTypeNames.at(static_cast<size_t>(dtype)));
  }

  [[nodiscard]] PyObject* invalid_argument() const override { return PyExc_ValueError; }
};

void clone_states(const Op& op, Arguments& arguments) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!is_state(op.loaded(), index)) continue;
    for (Tensor& state : arguments[index].tensors) state = state.clone();
  }
}

nb::list adopted(const NumPyHost& host, const Tensors& tensors) {
  nb::list results;
  for (const Tensor& tensor : tensors)
    results.append(tensor.defined() ? host.adopt(owned(tensor)) : nb::none());
  return results;
}

/// Gives the outputs and the residuals, and leaves the states alone.
nb::tuple call_for_vjp(const NumPyHost& host, const Op& op, const nb::list& values) {
  return host.guarded([&] {
    Reader reader(host, op);
    Arguments arguments = reader.arguments(values, false);
    Tensors outputs(op.loaded().output_count);
    Tensors residuals;
    {
      const WithoutGil unlocked;
      clone_states(op, arguments);
      residuals = call_op_for_vjp(internal::Request(op.loaded(), arguments), outputs);
    }
    return nb::make_tuple(adopted(host, outputs), adopted(host, residuals));
  });
}

nb::list call(const NumPyHost& host, const Op& op, const nb::list& values, bool writes_states) {
  return host.guarded([&] {
    Reader reader(host, op);
    Arguments arguments = reader.arguments(values, writes_states);
    Tensors outputs;
    {
      const WithoutGil unlocked;
      if (!writes_states) clone_states(op, arguments);
      outputs = op(arguments);
    }
    return adopted(host, outputs);
  });
}

void call_into(const NumPyHost& host, const Op& op, const nb::list& values, const nb::list& out) {
  host.guarded([&] {
    Reader reader(host, op);
    const Arguments arguments = reader.arguments(values);
    Tensors outputs;
    for (const nb::handle value : out) outputs.push_back(reader.tensor(value, "out", true));
    const WithoutGil unlocked;
    op.call_into(arguments, outputs);
  });
}

/// Refuses what a call would refuse. Gives a copy, or the array itself if it is to be written.
nb::object take(const NumPyHost& host, const Op& op, const std::string& name, nb::handle value,
                bool written) {
  return host.guarded([&] {
    Reader reader(host, op);
    const Tensor tensor = reader.tensor(value, name, written);
    return written ? nb::borrow(value) : host.adopt(tensor.clone());
  });
}

}  // namespace

void bind_numpy(nb::module_& module) {
  nb::class_<NumPyHost, Host>(module, "NumPyHost")
      .def(nb::init<>())
      .def("call", call)
      .def("call_for_vjp", call_for_vjp)
      .def("call_into", call_into)
      .def("take", take);
}

}  // namespace halograd::python
