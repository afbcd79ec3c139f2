// The entry to the schedules: a kernel's graph in, a Halide pipeline out.
#pragma once

#include "schedules/lowering/lowering.h"

namespace halograd::internal {

/// Defines and schedules the kernel's Funcs by its pattern.
Halide::Pipeline schedule_kernel(Lowering& lowering);

}  // namespace halograd::internal
