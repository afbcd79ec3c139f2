// Arguments and descriptors as text, for the command line and the C interface.
#pragma once

#include <string>
#include <vector>

#include "runtime/shapes/bound_call.h"

namespace halograd::internal {

/// Reads words such as "input=f32[N,C]", "stride=2,1" and "training=true". A list of tensors
/// repeats its name.
SpecArguments parse_arguments(const LoadedOp& op, const std::vector<std::string>& words);

/// A line for each output, such as "out: f32[N,C]".
std::string outputs_text(const LoadedOp& op, const Inference& inference);
/// A line for each constraint, such as "requires K == C (weight)".
std::string constraints_text(const Inference& inference);

std::string signature(const LoadedOp& op);

}  // namespace halograd::internal
