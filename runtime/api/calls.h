// Whole calls, as the C++, C and Python interfaces make them: with their checks, composite rules
// and the tape. Spans have an entry for each output, or else for each of the request's tensors.
#pragma once

#include "runtime/call/prepared_call.h"

namespace halograd::internal {

void call_op(const Request& request, std::span<Tensor> outputs);
void call_op_into(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs);

/// For each of the request's tensors: whether it has a gradient that is not stopped.
Flags wanted_flags(const PreparedCall& prepared, const SlotFlags& stop_gradients);
void call_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              std::span<const Tensor> cotangents, std::span<const bool> wanted,
              std::span<Tensor> gradients);
void call_jvp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              const Slots& tangents, std::span<Tensor> results);

}  // namespace halograd::internal
