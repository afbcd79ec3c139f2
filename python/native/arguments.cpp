#include "python/native/arguments.h"

#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/device/device_scope.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

using internal::fail;
using internal::Parameter;
using internal::ParameterKind;

#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool kLoadsAtAnyAddress = true;
#else
constexpr bool kLoadsAtAnyAddress = false;
#endif

bool is_sequence(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

/// NumPy's float64 is a float too, but counts as an array, like its other scalars.
bool is_number(nb::handle value) {
  if (PyFloat_Check(value.ptr()))
    return PyFloat_CheckExact(value.ptr()) || !nb::hasattr(value, "dtype");
  return PyLong_Check(value.ptr()) || PyComplex_Check(value.ptr());
}

bool is_text(nb::handle value) { return PyUnicode_Check(value.ptr()); }

Sym symbol(nb::handle name) { return Sym::symbol(nb::cast<const char*>(name)); }

int64_t word_position(const std::string& op, const Parameter& parameter, const std::string& word) {
  const auto found = std::find(parameter.words.begin(), parameter.words.end(), word);
  if (found != parameter.words.end()) return found - parameter.words.begin();
  fail(op, parameter.name,
       "must be one of " +
           internal::bracketed(
               parameter.words, [](const std::string& w) { return w; }, ", ") +
           ", not '" + word + "'");
}

}  // namespace

Sizes sizes_of(nb::handle values) {
  Sizes sizes;
  for (const nb::handle value : values) sizes.push_back(nb::cast<int64_t>(value));
  return sizes;
}

Tensor borrow_dlpack(const hg_tensor& tensor, bool takes_cuda) {
  Device device;
  if (takes_cuda && tensor.device.device_type == HG_CUDA) {
    device = {Device::Kind::Cuda, tensor.device.device_id};
  } else if (tensor.device.device_type != HG_CPU) {
    throw Error(ErrorKind::Unsupported,
                takes_cuda ? "is neither on the CPU nor on a CUDA device" : "is not on the CPU");
  }
  const auto* dtype = std::find_if(kAllDTypes.begin(), kAllDTypes.end(), [&](DType candidate) {
    const hg_dtype own = internal::c_dtype(candidate);
    return own.code == tensor.dtype.code && own.bits == tensor.dtype.bits &&
           tensor.dtype.lanes == 1;
  });
  if (dtype == kAllDTypes.end())
    throw Error(ErrorKind::Unsupported, "has a dtype that halograd lacks");
  char* data = static_cast<char*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  // Weights that are mapped from a checkpoint may start at any byte.
  if (!kLoadsAtAnyAddress && reinterpret_cast<uintptr_t>(data) % element_size(*dtype) != 0)
    throw Error(ErrorKind::Unsupported, "is not aligned to its elements' size");
  const auto rank = static_cast<size_t>(tensor.ndim);
  return internal::borrowed(
      data,
      internal::checked_layout("borrow", *dtype, {tensor.shape, rank},
                               {tensor.strides, tensor.strides == nullptr ? 0 : rank}),
      device);
}

Tensor owned(const Tensor& tensor) {
  return tensor.body().storage().owned ? tensor : tensor.clone();
}

void Host::raise(const Error& error) const {
  const ErrorKind kind = error.kind();
  PyErr_SetString(kind == ErrorKind::InvalidArgument   ? invalid_argument()
                  : kind == ErrorKind::IndexOutOfRange ? PyExc_IndexError
                  : kind == ErrorKind::Unsupported     ? PyExc_NotImplementedError
                  : kind == ErrorKind::OutOfMemory     ? PyExc_MemoryError
                                                       : PyExc_RuntimeError,
                  error.what());
  throw nb::python_error();
}

bool is_state(const internal::OpDescriptor& op, size_t parameter) {
  const int slot = internal::slot_of_parameter(op.variants[0], parameter);
  return slot != internal::kNone && op.variants[0].slots[slot].role == internal::Role::State;
}

void Reader::wrong_type(const std::string& name, const char* wanted, nb::handle found) const {
  const std::string message =
      op_.name + ": " + name + ": must be " + wanted + ", not " + Py_TYPE(found.ptr())->tp_name;
  throw nb::type_error(message.c_str());
}

Tensor Reader::view(nb::handle value, const std::string& name, bool written) {
  try {
    if (!nb::isinstance<Spec>(value)) return host_.view(value, written, loans_);
    const Spec& spec = *nb::inst_ptr<Spec>(value);
    return Tensor::borrow(nullptr, sizes_of(spec.shape), sizes_of(spec.strides),
                          host_.dtype_from(spec.dtype));
  } catch (const Error& error) {
    fail(op_.name, name, error.what(), error.kind());
  } catch (const nb::builtin_exception& error) {
    throw nb::builtin_exception(error.type(),
                                (op_.name + ": " + name + ": " + error.what()).c_str());
  }
}

Tensor Reader::tensor(nb::handle value, const std::string& name, bool written) {
  if (value.is_none()) return {};
  Tensor found = view(value, name, written);
  if (!found.defined()) wrong_type(name, "an array", value);
  return found;
}

void place_specs(Arguments& arguments, const Slots& seeds) {
  Device device;
  for (const Tensors& slot : seeds) {
    for (const Tensor& seed : slot) {
      if (seed.defined() && seed.body().device != Device()) device = seed.device();
    }
  }
  if (device == Device()) return;
  for (Argument& argument : arguments) {
    for (Tensor& tensor : argument.tensors) {
      if (tensor.raw_data() == nullptr)
        tensor = internal::borrowed(nullptr, tensor.body().layout, device);
    }
  }
}

Slots Reader::tangents(const nb::list& values) {
  Slots seeds(op_.parameters.size());
  for (size_t index = 0; index < places.size(); ++index) {
    const size_t parameter = places[index].parameter;
    seeds[parameter].push_back(
        tensor(values[index], "the tangent of " + op_.parameters[parameter].name));
  }
  return seeds;
}

Slots Reader::slots(const nb::list& values, const std::string& name) {
  Slots found;
  for (const nb::handle value : values)
    found.push_back(value.is_none() ? Tensors{} : Tensors{tensor(value, name)});
  return found;
}

SlotFlags Reader::stop_gradients(nb::handle wanted) const {
  SlotFlags stopped(op_.parameters.size());
  for (size_t index = 0; index < places.size(); ++index) {
    if (places[index].entry)
      stopped[places[index].parameter].push_back(!nb::cast<bool>(wanted[index]));
  }
  return stopped;
}

template <class T>
ArgumentOf<T> Reader::number(size_t index, nb::handle value) {
  const Parameter& parameter = op_.parameters[index];
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyFloat_Check(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (PyLong_Check(value.ptr())) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow != 0)
      fail(op_.name, parameter.name, "does not fit in 64 bits", ErrorKind::Unsupported);
    return integer;
  }
  if (PyComplex_Check(value.ptr()))
    fail(op_.name, parameter.name, "is complex", ErrorKind::Unsupported);
  if (is_text(value)) {
    if (!parameter.words.empty())
      return word_position(op_.name, parameter, nb::cast<const char*>(value));
    if (!symbols_) wrong_type(parameter.name, "a number", value);
    return std::vector{symbol(value)};
  }
  const bool is_spec = nb::isinstance<Spec>(value);
  const Tensor held = is_spec ? Tensor() : view(value, parameter.name, false);
  if (!is_spec && !held.defined()) wrong_type(parameter.name, "a number", value);
  places.push_back({index, {}});
  // Its value is not known yet, and has no bearing on shapes.
  if (is_spec) return int64_t{1};
  if (reads_batches && parameter.kind != ParameterKind::Integers && held.numel() == held.size(0)) {
    batches_of_numbers.emplace_back(index, held);
    return int64_t{1};
  }
  if (held.numel() != 1) {
    fail(op_.name, parameter.name,
         "must have one element, but is " + internal::spec_of(held).text());
  }
  if (!internal::is_cpu(held.device())) {
    internal::DeviceScope(op_.name, held.device())
        .refuse_if_captured(parameter.name, "the host would have to wait for it");
  }
  if (is_floating(held.dtype())) return held.item();
  return held.to_vector<int64_t>()[0];
}

template <class T>
ArgumentOf<T> Reader::attribute(size_t index, nb::handle value) {
  const Parameter& parameter = op_.parameters[index];
  if (parameter.kind == ParameterKind::DType) {
    try {
      return host_.dtype_from(value);
    } catch (const Error& error) {
      fail(op_.name, parameter.name, error.what(), error.kind());
    }
  }
  if (parameter.kind != ParameterKind::Integers || !is_sequence(value))
    return number<T>(index, value);
  std::vector<Sym> numbers;
  for (const nb::handle entry : value) numbers.push_back(number<T>(index, entry).numbers[0]);
  return numbers;
}

template <class T, class ReadTensor>
std::vector<ArgumentOf<T>> Reader::read_all(const nb::list& values, ReadTensor read_tensor) {
  if (values.size() != op_.parameters.size())
    fail(op_.name, "arguments", "need one entry for each parameter", ErrorKind::Internal);
  std::vector<ArgumentOf<T>> all(values.size());
  places.reserve(all.size());
  size_t next = 0;
  for (const nb::handle value : values) {
    const size_t index = next++;
    const Parameter& parameter = op_.parameters[index];
    const auto add = [&](nb::handle entry) {
      if (entry.is_none()) wrong_type(parameter.name, "a list of arrays", entry);
      places.push_back({index, all[index].tensors.size()});
      all[index].tensors.push_back(read_tensor(index, entry));
    };
    if (value.is_none()) continue;
    if (parameter.kind != ParameterKind::Tensor) {
      all[index] = attribute<T>(index, value);
    } else if (parameter.list) {
      if (!is_sequence(value)) wrong_type(parameter.name, "a list of arrays", value);
      all[index].given = true;
      for (const nb::handle entry : value) add(entry);
    } else if (is_number(value) || (symbols_ && is_text(value))) {
      all[index] = number<T>(index, value);
    } else {
      all[index].given = true;
      add(value);
    }
  }
  return all;
}

Arguments Reader::arguments(const nb::list& values, bool writes_states) {
  return read_all<Tensor>(values, [&](size_t index, nb::handle value) {
    return tensor(value, op_.parameters[index].name, writes_states && is_state(op_, index));
  });
}

SpecArguments Reader::spec_arguments(const nb::list& values) {
  symbols_ = true;
  return read_all<TensorSpec>(values, [&](size_t, nb::handle value) {
    const Spec& spec = nb::cast<const Spec&>(value);
    TensorSpec read{host_.dtype_from(spec.dtype)};
    for (const nb::handle extent : spec.shape)
      read.shape.push_back(is_text(extent) ? symbol(extent) : Sym(nb::cast<int64_t>(extent)));
    return read;
  });
}

}  // namespace halograd::python
