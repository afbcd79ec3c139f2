// The runtime's work on CUDA devices, on PyTorch's streams and in its memory.
#pragma once

#include "python/native/host.h"

namespace halograd::python {

/// `cuda` is the module halograd.torch._cuda. All of the runtime's CUDA memory comes from it hence.
void use_torch_cuda(nb::handle cuda);

/// Sends this thread's further work on the device to PyTorch's current stream.
void follow_torch_stream(Device device);

/// A tensor of PyTorch's whose memory is not initialized.
nb::object new_cuda_tensor(const Sizes& shape, const Sizes& strides, nb::handle dtype,
                           Device device);

/// For a tensor whose memory the runtime owns. The result has PyTorch's own storage, so that it can
/// be resized, and handed to other streams.
nb::object adopt_cuda_tensor(const Tensor& tensor, nb::handle dtype);

}  // namespace halograd::python
