// What every kernel of the runtime goes through, beyond Halide's own lowering.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "Halide.h"
#include "halograd/dtype.h"

namespace halograd::internal {

/// Adds the passes for kernels that only the runtime's planner calls. It has checked the buffers
/// already, and it keeps to InnerStride::UnitOrSplat.
void trust_planner(Halide::Pipeline& pipeline, const Halide::Target& target,
                   const std::set<std::string>& splat_strides, bool keep_bounds_checks);

/// By a buffer's name, the dtypes that it may have beside that of its Func.
using StoredDTypes = std::map<std::string, std::vector<DType>>;
/// Adds the pass that converts them on a CPU. It follows those of trust_planner(). Innermost loops
/// get a version without branches for each of the dtypes `usual`.
void take_stored_dtypes(Halide::Pipeline& pipeline, const Halide::Target& target,
                        const StoredDTypes& buffers, const std::vector<DType>& usual);
/// The size of such a buffer's elements, when the kernel runs.
Halide::Expr stored_bytes(const Halide::Parameter& buffer);

/// Tells Halide that each read lies within the stated bounds of the input or the Func.
void promise_reads_in_bounds(const Halide::Pipeline& pipeline);

/// The loops of a lowered kernel, for people to read.
std::string loop_nest(const Halide::Module& module);

}  // namespace halograd::internal
