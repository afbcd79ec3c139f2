// Whole calls, as the C++, C and Python interfaces make them: with their checks, composite rules
// and the tape. Spans have an entry for each output, or else for each of the request's tensors.
#pragma once

#include "runtime/call/prepared_call.h"

namespace halograd::internal {

void call_op(const Request& request, std::span<Tensor> outputs);
/// Gives the residuals for all gradients. The tape does not follow it.
Tensors call_op_for_vjp(const Request& request, std::span<Tensor> outputs);
void call_op_into(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                  std::span<const Tensor> residuals = {});

/// For each of the request's tensors: whether it has a gradient that is not stopped.
Flags wanted_flags(const PreparedCall& prepared, const SlotFlags& stop_gradients);
void call_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              std::span<const Tensor> cotangents, std::span<const bool> wanted,
              std::span<Tensor> gradients, std::span<const Tensor> residuals);
/// As Op::vjp().
Slots vjp_with_residuals(const Op& op, const Arguments& arguments, const Slots& outputs,
                         const Slots& grad_outputs, const SlotFlags& stop_gradients,
                         std::span<const Tensor> residuals);
void call_jvp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              const Slots& tangents, std::span<Tensor> results);

}  // namespace halograd::internal
