#include "python/native/torch_cuda.h"

#include <unordered_map>

#include "runtime/core/strided.h"
#include "runtime/device/devices.h"

namespace halograd::python {
namespace {

/// The GIL guards it. It is never destroyed, since the interpreter ends first.
struct TorchCuda {
  nb::object current_stream, empty, new_block;
  std::unordered_map<const void*, nb::object> blocks;  ///< Those that the runtime holds.
};

TorchCuda* torch_cuda = nullptr;

void* address_from(nb::handle number) { return PyLong_AsVoidPtr(number.ptr()); }

/// The stream is PyTorch's current one, for which its allocator serves.
void* allocate(size_t bytes, int device_index, void* /*stream*/) {
  const nb::gil_scoped_acquire locked;
  try {
    nb::object block = torch_cuda->new_block(bytes, device_index);
    if (block.is_none()) return nullptr;
    void* memory = address_from(block.attr("data_ptr")());
    torch_cuda->blocks.emplace(memory, std::move(block));
    return memory;
  } catch (nb::python_error& error) {
    // A kernel may be the caller, and no exception can pass through it.
    error.discard_as_unraisable("halograd's allocation of CUDA memory");
    return nullptr;
  }
}

void release(void* memory) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire locked;
  // Freeing a tensor lets other threads run, so it must have left the map by then.
  const auto entry = torch_cuda->blocks.extract(memory);
}

constexpr internal::CudaAllocator kAllocator{allocate, release};

}  // namespace

void use_torch_cuda(nb::handle cuda) {
  if (torch_cuda != nullptr) return;
  torch_cuda =
      new TorchCuda{cuda.attr("current_stream"), cuda.attr("empty"), cuda.attr("new_block")};
  internal::set_cuda_allocator(&kAllocator);
}

void follow_torch_stream(Device device) {
  void* stream = address_from(torch_cuda->current_stream(device.index));
  internal::stream_of("stream", device) = stream;
}

nb::object new_cuda_tensor(const Sizes& shape, const Sizes& strides, nb::handle dtype,
                           Device device) {
  return torch_cuda->empty(tuple_of(shape), tuple_of(strides), dtype, device.index);
}

nb::object adopt_cuda_tensor(const Tensor& tensor, nb::handle dtype) {
  if (tensor.numel() == 0)
    return new_cuda_tensor(tensor.shape(), tensor.strides(), dtype, tensor.device());
  const char* start = tensor.body().storage().data;
  const nb::object block = torch_cuda->blocks.at(start);
  const int64_t offset =
      (tensor.body().data - start) / static_cast<int64_t>(element_size(tensor.dtype()));
  return new_cuda_tensor({0}, {1}, dtype, tensor.device())
      .attr("set_")(block.attr("untyped_storage")(), offset, tuple_of(tensor.shape()),
                    tuple_of(tensor.strides()));
}

}  // namespace halograd::python
