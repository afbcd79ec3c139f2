// The entry to the schedules: a kernel's graph in, a Halide pipeline out.
#pragma once

#include "schedules/lowering.h"

namespace halograd::internal {

/// Defines and schedules the kernel's Funcs by its pattern.
Halide::Pipeline schedule_kernel(Lowering& lowering);

/// Adds the passes for kernels that only the runtime's planner calls. It has checked the buffers
/// already, and it keeps to InnerStride::UnitOrSplat.
void trust_planner(Halide::Pipeline& pipeline, const Halide::Target& target,
                   const std::set<std::string>& splat_strides, bool keep_bounds_checks);

/// Tells Halide that each read lies within the stated bounds of the input or the Func.
void promise_reads_in_bounds(const Halide::Pipeline& pipeline);

/// The loops of a lowered kernel, for people to read.
std::string loop_nest(const Halide::Internal::Stmt& body);

}  // namespace halograd::internal
