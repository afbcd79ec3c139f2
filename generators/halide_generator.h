// Presents kernels as Halide generators. This header keeps Halide's own out of its users.
#pragma once

#include <string>
#include <vector>

#include "schedules/partition/partition.h"
#include "schedules/tuning/knobs.h"

namespace halograd::internal {

/// Compiles a kernel for the runtime into `stem`.o, and its loop nest into `stem`.txt.
void compile_kernel(const KernelJob& job, const Knobs& knobs, const std::string& symbol,
                    const std::string& target, const std::string& stem);

/// Runs Halide's generator command line over `jobs`. docs/linking.md has their parameters.
int halide_command_line(int argc, char** argv, const std::vector<KernelJob>& jobs);

}  // namespace halograd::internal
