#include "python/native/torch_cuda.h"
#include "python/native/gil.h"

#include <unordered_map>

#include "runtime/device/device_scope.h"
#include "runtime/packs/registry.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

/// The GIL guards it. It is never destroyed, since the interpreter ends first.
struct TorchCuda {
  nb::object current_stream, empty, new_block, assert_on_device, alert_not_deterministic;
  std::unordered_map<const void*, nb::object> blocks;  ///< Those that the runtime holds.
};

TorchCuda* torch_cuda = nullptr;

void* address_from(nb::handle number) { return PyLong_AsVoidPtr(number.ptr()); }

/// The stream is PyTorch's current one, for which its allocator serves.
void* allocate(size_t bytes, int device_index, void* /*stream*/) {
  const WithGil locked;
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
  const WithGil locked;
  // Freeing a tensor lets other threads run, so it must have left the map by then.
  const auto entry = torch_cuda->blocks.extract(memory);
}

void assert_on_device(const void* flag, const std::string& message) {
  const WithGil locked;
  torch_cuda->assert_on_device(torch_cuda->blocks.at(flag), message.c_str());
}

void alert_not_deterministic(const std::string& why) {
  const WithGil locked;
  torch_cuda->alert_not_deterministic(why.c_str());
}

constexpr internal::CudaFrontEnd kFrontEnd{allocate, release, assert_on_device,
                                           alert_not_deterministic};

}  // namespace

void use_torch_cuda(nb::handle cuda) {
  if (torch_cuda != nullptr) return;
  torch_cuda =
      new TorchCuda{cuda.attr("current_stream"), cuda.attr("empty"), cuda.attr("new_block"),
                    cuda.attr("assert_on_device"), cuda.attr("alert_not_deterministic")};
  internal::set_cuda_front_end(kFrontEnd);
}

void follow_torch_stream(Device device) {
  void* stream = address_from(torch_cuda->current_stream(device.index));
  internal::stream_of("stream", device) = stream;
}

void refuse_stale_replays(const internal::LoadedOp& op, Device device) {
  for (size_t index = 0; index < op.parameters.size(); ++index) {
    const internal::Parameter& parameter = op.parameters[index];
    if (!parameter.seed && op.items[index] == 0) continue;
    internal::DeviceScope(op.name, device)
        .refuse_if_captured(parameter.name, parameter.seed
                                                ? "every replay would draw the same numbers"
                                                : "every replay would use its present value");
  }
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
