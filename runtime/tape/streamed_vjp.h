// The tape's node for gradients whose program has blocks. Recording its calls would keep them all.
#pragma once

#include "runtime/program/tracer.h"

namespace halograd::internal {

/// The tensors of a VJP's program, laid out as Trace::run() takes them.
struct VjpOperands {
  Slots inputs, outputs, cotangents;
};

/// Makes `gradients`, which kernels have computed, differentiable through `program`. `ids` has
/// their values in it.
void record_streamed_vjp(std::string_view op, Tracer program, const VjpOperands& operands,
                         const Values& ids, std::span<Tensor> gradients);

}  // namespace halograd::internal
