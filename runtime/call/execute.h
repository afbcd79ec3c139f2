// Runs an op's kernels. Nothing here knows of the tape or of composite rules. Spans have an entry
// for each output, or else for each of the request's tensors.
#pragma once

#include "runtime/call/prepared_call.h"

namespace halograd::internal {

/// As forward() would lay them out. Null for an output that is masked off.
std::vector<SharedLayout> output_layouts(const PreparedCall& prepared);

/// Refuses a tensor that is not of its output's shape, dtype and device. `prefix` is for its name.
void check_per_output(const BoundCall& call, Device device, std::span<const Tensor> tensors,
                      const char* prefix);

/// What may still fail, and so must precede the update of a state. It gets the allocated results.
using BeforeKernels = void (*)(PreparedCall&, const Request&, std::span<Tensor>,
                               std::span<const Tensor> residuals);
void forward(PreparedCall& prepared, const Request& request, std::span<Tensor> results,
             BeforeKernels before_kernels, std::span<const Tensor> residuals);
/// Outputs whose destination is undefined are not computed.
void forward_into(PreparedCall& prepared, const Request& request,
                  std::span<const Tensor> destinations, std::span<const Tensor> residuals);

inline bool is_set(const SlotFlags& flags, size_t slot, size_t entry) {
  return slot < flags.size() && entry < flags[slot].size() && flags[slot][entry];
}

/// Refuses a call that has no derivative.
void require_derivative(const BoundCall& call);
/// For each argument and each of its tensors: whether it has a gradient that is not stopped.
SlotFlags wanted_gradients(const BoundCall& call, const SlotFlags& stop_gradients);
SlotFlags by_slot(const PreparedCall& prepared, std::span<const bool> flags);
/// The input and output slots whose values the wanted gradients need.
std::vector<int> saved_slots(const BoundCall& call, const SlotFlags& wanted);
/// The same, as a flag for each of the request's tensors and then for each output.
Flags saved_tensors(PreparedCall& prepared, std::span<const bool> wanted);

/// With `prefers_views`, gradients may share memory with each other and repeat their elements.
void kernel_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                std::span<const Tensor> cotangents, std::span<const bool> wanted,
                std::span<Tensor> gradients, std::span<const Tensor> residuals, bool prefers_views);
void kernel_jvp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                std::span<const Tensor> tangents, std::span<Tensor> results);

/// Plans the checks of indices for every entry, so that they all precede the first write.
void plan_checks(CallPlan& plan, const BoundCall& call, const OperandArguments& arguments,
                 bool for_derivative);

}  // namespace halograd::internal
