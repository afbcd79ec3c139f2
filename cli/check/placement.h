// The checks put their tensors on the device of the innermost UseDevice.
#pragma once

#include "halograd/tensor.h"
#include "runtime/device/devices.h"
#include "runtime/packs/registry.h"

namespace halograd::check {

inline Device checked_device() { return internal::default_device(); }
inline bool checks_a_device() { return !internal::is_cpu(checked_device()); }
/// The op whose kernels run there.
const internal::LoadedOp& checked_twin(const internal::LoadedOp& op);

/// The tensor in the CPU's memory, with the same strides. Only bytes are copied.
Tensor downloaded(const Tensor& tensor);
/// Waits for the device, and drops its report of a bad index, if it has one.
void discard_report();

}  // namespace halograd::check
