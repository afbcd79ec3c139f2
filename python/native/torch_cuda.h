// The runtime's work on CUDA devices, on PyTorch's streams and in its memory.
#pragma once

#include "python/native/host.h"

namespace halograd::python {

/// `cuda` is the module halograd.torch._cuda. It is the runtime's front end for CUDA hence.
void use_torch_cuda(nb::handle cuda);

/// Sends this thread's further work on the device to PyTorch's current stream.
void follow_torch_stream(Device device);

/// While the stream is captured, refuses an op that gets from the host what changes with each step:
/// a seed, or a tensor that it reads as a number.
void refuse_stale_replays(const internal::LoadedOp& op, Device device);

/// A tensor of PyTorch's whose memory is not initialized.
nb::object new_cuda_tensor(const Sizes& shape, const Sizes& strides, nb::handle dtype,
                           Device device);

/// For a tensor whose memory the runtime owns. The result has PyTorch's own storage, so that it can
/// be resized, and handed to other streams.
nb::object adopt_cuda_tensor(const Tensor& tensor, nb::handle dtype);

}  // namespace halograd::python
