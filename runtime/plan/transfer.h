// Brings values from one device to another. The host converts and rearranges them where it can, so
// dense tensors need no kernels on the device.
#pragma once

#include "runtime/plan/plan.h"

namespace halograd::internal {

/// The tensors have one shape and some elements, and lie on different devices.
void transfer(const Tensor& to, const Tensor& from);

/// A dense copy in `dtype` on another device. One element leaves the host with no wait.
Tensor transferred(const Tensor& tensor, DType dtype, Device device);

/// Sets all elements of a dense tensor that was just allocated on a device.
void fill_new_tensor(const Tensor& tensor, double value);

/// For a plan on a device: an element there that holds `value`.
Address plan_device_constant(Plan& plan, double value, DType dtype);

/// For a plan on a device: takes a number from the host there, as `dtype`.
Address plan_device_number(Plan& plan, const Operand& number, DType dtype);

}  // namespace halograd::internal
