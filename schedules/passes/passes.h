// What every kernel of the runtime goes through, beyond Halide's own lowering.
#pragma once

#include <set>
#include <string>

#include "Halide.h"

namespace halograd::internal {

/// Adds the passes for kernels that only the runtime's planner calls. It has checked the buffers
/// already, and it keeps to InnerStride::UnitOrSplat.
void trust_planner(Halide::Pipeline& pipeline, const Halide::Target& target,
                   const std::set<std::string>& splat_strides, bool keep_bounds_checks);

/// Tells Halide that each read lies within the stated bounds of the input or the Func.
void promise_reads_in_bounds(const Halide::Pipeline& pipeline);

/// The loops of a lowered kernel, for people to read.
std::string loop_nest(const Halide::Module& module);

}  // namespace halograd::internal
