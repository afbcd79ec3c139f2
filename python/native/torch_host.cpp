#include "python/native/torch_host.h"

#include <utility>

#include "python/native/gil.h"
#include "python/native/torch_cuda.h"
#include "runtime/base/memory.h"
#include "runtime/device/devices.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {

/// DLPack's DLManagedTensorVersioned.
struct ManagedTensor {
  std::array<uint32_t, 2> version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  hg_tensor tensor;
};

/// The start of DLPack's DLPackExchangeAPI, version 1.
struct ExchangeApi {
  std::array<uint32_t, 2> version;
  const ExchangeApi* previous;
  void* allocate;
  void* export_managed;
  int (*import_managed)(ManagedTensor* tensor, void** object);
  int (*view)(void* object, hg_tensor* tensor);
};

namespace {

const ExchangeApi* exchange_api(nb::handle tensor_type) {
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(
      tensor_type.attr("__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  while (api != nullptr && api->version[0] != 1) api = api->previous;
  if (api == nullptr) throw nb::import_error("this PyTorch lacks version 1 of DLPack's C API");
  return api;
}

using RangeTask = void (*)(int64_t begin, int64_t end, void* context);
using TorchParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, RangeTask, void*);
using TorchThreadCount = int32_t (*)(uint32_t* count);

/// PyTorch's C interface, and its function that gives a tensor to Python.
struct {
  TorchParallelFor spread;
  TorchThreadCount count_threads;
  int32_t (*new_tensor)(int64_t rank, const int64_t* shape, const int64_t* strides, int32_t dtype,
                        int32_t device_type, int32_t device, void** tensor);
  int32_t (*delete_tensor)(void* tensor);
  PyObject* (*wrap)(const void* tensor);
  std::array<int32_t, kAllDTypes.size()> dtypes;
} libtorch;

/// `address_of` gives that of a function of PyTorch's.
void use_libtorch(const nb::callable& address_of) {
  const auto find = [&]<class Function>(Function& function, const std::string& name) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives the addresses as numbers.
    function = reinterpret_cast<Function>(nb::cast<uintptr_t>(address_of(name.c_str())));
  };
  find(libtorch.spread, "torch_parallel_for");
  find(libtorch.count_threads, "torch_get_num_threads");
  find(libtorch.new_tensor, "aoti_torch_empty_strided");
  find(libtorch.delete_tensor, "aoti_torch_delete_tensor_object");
  find(libtorch.wrap, "_Z16THPVariable_WrapRKN2at10TensorBaseE");
  for (size_t index = 0; index < kDTypeNames.size(); ++index) {
    int32_t (*code)() = nullptr;
    find(code, std::string("aoti_torch_dtype_") + kDTypeNames.at(index));
    libtorch.dtypes.at(index) = code();
  }

  const auto parallel_for = [](void* /*user*/, int count, void (*task)(void*, int), void* closure) {
    std::pair loop(task, closure);
    const RangeTask run = [](int64_t begin, int64_t end, void* context) {
      const auto& [own_task, own_closure] = *static_cast<decltype(loop)*>(context);
      for (int64_t index = begin; index < end; ++index)
        own_task(own_closure, static_cast<int>(index));
    };
    libtorch.spread(0, count, 1, run, &loop);
  };
  const auto thread_count = [](void* /*user*/) {
    uint32_t count = 1;
    libtorch.count_threads(&count);
    return static_cast<int>(count);
  };
  const hg_thread_pool pool{parallel_for, nullptr, thread_count};
  hg_set_thread_pool(&pool);
}

/// It passes the dispatcher by, and takes a fifth of the time of torch.empty_strided().
nb::object empty_tensor(const Sizes& shape, const Sizes& strides, DType dtype) {
  void* tensor = nullptr;
  if (libtorch.new_tensor(std::ssize(shape), shape.data(), strides.data(),
                          libtorch.dtypes.at(static_cast<size_t>(dtype)), 0, 0, &tensor) != 0)
    throw std::bad_alloc();
  nb::object made = nb::steal(libtorch.wrap(tensor));
  libtorch.delete_tensor(tensor);
  if (!made.is_valid()) throw nb::python_error();
  return made;
}

}  // namespace

TorchHost::TorchHost(const nb::module_& torch, nb::callable resize, nb::callable recycled,
                     nb::handle cuda)
    : exchange_(exchange_api(torch.attr("Tensor"))),
      takes_cuda_(!cuda.is_none()),
      tensor_type_(torch.attr("Tensor")),
      default_dtype_(torch.attr("get_default_dtype")),
      increment_version_(torch.attr("_C").attr("_increment_version")),
      resize_(std::move(resize)),
      recycled_(std::move(recycled)),
      is_neg_(torch.attr("Tensor").attr("is_neg")),
      set_storage_(torch.attr("Tensor").attr("set_")),
      forward_ad_(torch.attr("autograd").attr("forward_ad")),
      enter_dual_level_(torch.attr("_C").attr("_enter_dual_level")),
      exit_dual_level_(torch.attr("_C").attr("_exit_dual_level")) {
  for (size_t index = 0; index < dtypes_.size(); ++index)
    dtypes_.at(index) = torch.attr(kDTypeNames.at(index));
  if (takes_cuda_) use_torch_cuda(cuda);
}

hg_tensor TorchHost::described(nb::handle value) const {
  hg_tensor raw{};
  if (exchange_->view(value.ptr(), &raw) != 0) {
    PyErr_Clear();
    throw Error(ErrorKind::Unsupported, "is not a strided tensor with memory of its own");
  }
  return raw;
}

Tensor TorchHost::view(nb::handle value, bool /*written*/, Loans& /*loans*/) const {
  if (!PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())))
    return {};
  const hg_tensor raw = described(value);
  Tensor tensor = borrow_dlpack(raw, takes_cuda_);
  if (!internal::has_values(tensor)) throw Error(ErrorKind::Unsupported, "has no memory");
  if (is_neg_(value).ptr() == Py_True) throw Error(ErrorKind::Unsupported, "is lazily negated");
  if (raw.device.device_type == HG_CUDA) follow_torch_stream(tensor.device());
  return tensor;
}

nb::object TorchHost::adopt(const Tensor& tensor) const {
  if (!internal::is_cpu(tensor.body().device))
    return adopt_cuda_tensor(tensor, dtype_object(tensor.dtype()));
  const auto* held = new Tensor(tensor);
  const auto release = [](ManagedTensor* self) {
    delete static_cast<const Tensor*>(self->context);
    delete self;
  };
  auto* managed = new ManagedTensor{{1, 0},
                                    const_cast<Tensor*>(held),
                                    release,
                                    0,
                                    {held->raw_data(),
                                     {HG_CPU, 0},
                                     held->rank(),
                                     internal::c_dtype(held->dtype()),
                                     const_cast<int64_t*>(held->shape().data()),
                                     const_cast<int64_t*>(held->strides().data()),
                                     0}};
  void* object = nullptr;
  if (exchange_->import_managed(managed, &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

DType TorchHost::dtype_from(nb::handle value) const {
  for (const DType dtype : kAllDTypes) {
    if (value.is(dtypes_.at(static_cast<size_t>(dtype)))) return dtype;
  }
  throw Error(ErrorKind::Unsupported, std::string("halograd has no ") + nb::str(value).c_str());
}

nb::object TorchHost::dtype_object(DType dtype) const {
  return dtypes_.at(static_cast<size_t>(dtype));
}

nb::object TorchHost::new_cpu_tensor(const internal::TensorLayout& layout, bool recycles) const {
  // Below this, malloc reuses its memory, and is quicker.
  constexpr int64_t kFewestRecycledBytes = int64_t{1} << 20;
  if (!recycles || layout.high < kFewestRecycledBytes)
    return empty_tensor(layout.shape, layout.strides, layout.dtype);
  return set_storage_(empty_tensor({0}, {1}, layout.dtype), recycled_(layout.high), 0,
                      tuple_of(layout.shape), tuple_of(layout.strides));
}

nb::object TorchHost::allocate(Tensor& tensor, Device device, bool recycles) const {
  const internal::TensorLayout& layout = internal::layout_of(tensor);
  const nb::object made =
      internal::is_cpu(device)
          ? new_cpu_tensor(layout, recycles)
          : new_cuda_tensor(layout.shape, layout.strides, dtype_object(layout.dtype), device);
  hg_tensor raw{};
  if (exchange_->view(made.ptr(), &raw) != 0) throw nb::python_error();
  tensor = internal::borrowed(raw.data, tensor.body().layout, device);
  return made;
}

void TorchHost::resize(nb::handle tensor, const Sizes& shape, const Sizes& strides) const {
  resize_(tensor, tuple_of(shape), tuple_of(strides));
}

void TorchHost::count_write(nb::handle tensor) const { increment_version_(nb::make_tuple(tensor)); }

DType TorchHost::default_dtype() const { return dtype_from(default_dtype_()); }

bool TorchHost::has_dual_level() const {
  if (nb::cast<int>(forward_ad_.attr("_current_level")) >= 0) return true;
  // Compiled graphs open a level without telling Python. Opening another one shows that, and no
  // other thread can run in between.
  try {
    const nb::object level = enter_dual_level_();
    exit_dual_level_(nb::arg("level") = level);
    return nb::cast<int>(level) > 0;
  } catch (const nb::python_error&) {
    return true;
  }
}

void bind_torch(nb::module_& module) {
  nb::enum_<Layout>(module, "Layout")
      .value("OWN", Layout::Unstated)
      .value("AS_DEFINED", Layout::AsDefined)
      .value("ROW_MAJOR", Layout::RowMajor)
      .value("CHANNELS_LAST", Layout::ChannelsLast)
      .value("ELEMENTWISE", Layout::Elementwise)
      .value("ELEMENTWISE_REVERSED", Layout::ElementwiseReversed)
      .value("LIKE_FIRST", Layout::LikeFirst)
      .value("LIKE_SECOND", Layout::LikeSecond)
      .value("IMAGE", Layout::Image)
      .value("CONVOLUTION", Layout::Convolution)
      .value("PADDED", Layout::Padded)
      .value("STACKED", Layout::Stacked)
      .value("INDEXED", Layout::Indexed);
  nb::class_<TorchHost, Host> host(module, "TorchHost");
  host.def(nb::init<const nb::module_&, nb::callable, nb::callable, nb::handle>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("has_dual_level", &TorchHost::has_dual_level)
      .def("synchronize",
           [](const TorchHost& self, int index) {
             self.guarded([&] {
               const WithoutGil unlocked;
               synchronize({Device::Kind::Cuda, index});
             });
           })
      .def_static("use_libtorch", use_libtorch)
      .def_static("ask_for_huge_pages", [](uintptr_t address, size_t bytes) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives the address as a number.
        internal::ask_for_huge_pages(reinterpret_cast<void*>(address), bytes);
      });
  bind_torch_calls(host);
  bind_torch_programs(module, host);
  bind_torch_shortcuts(module);
}

}  // namespace halograd::python
