// Presents kernels as Halide generators. This header keeps Halide's own out of its users.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "generators/programs.h"
#include "schedules/knob_table.h"

namespace halograd::internal {

/// Halide's target strings by HG_ISA_*. `targets` is "portable", or a comma-separated list in which
/// "host" is resolved, so that the result can be part of a cache key.
std::map<int, std::string> resolve_targets(const std::string& targets);

/// For "cuda" or "opencl", with host code that any processor of the `host` target's kind can run.
std::string device_target(const std::string& device, const std::string& host);

/// With assumed cache sizes.
Machine machine_of(const std::string& target);

/// Compiles a kernel for the runtime into `stem`.o, and its loop nest into `stem`.txt.
void compile_kernel(const KernelJob& job, const Knobs& knobs, const std::string& symbol,
                    const std::string& target, const std::string& stem);

/// Runs Halide's generator command line over `jobs`.
int halide_command_line(int argc, char** argv, const std::vector<KernelJob>& jobs);

}  // namespace halograd::internal
