// A stage that only the first run of a kernel computes, into memory that its context keeps.
#pragma once

#include "Halide.h"

namespace halograd::internal {

/// The name of its Func.
constexpr const char* kKeptStage = "kept_stage";

void keep_stage(Halide::Pipeline& pipeline);

/// Where that stage lies in memory, for prefetches.
Halide::Expr kept_address();

}  // namespace halograd::internal
