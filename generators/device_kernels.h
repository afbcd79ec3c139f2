// Compiles a pipeline with a GPU schedule for the runtime.
#pragma once

#include <functional>
#include <string>

#include "schedules/passes/gpu_passes.h"

namespace halograd::internal {

struct DeviceKernel {
  std::string pattern;
  gpu::Buffers buffers;
  bool in_place = false;
};

/// Adds the passes for the target's back end.
void prepare_for_device(Halide::Pipeline& pipeline, const DeviceKernel& kernel,
                        const Halide::Target& target);

/// Writes the host code to `stem`.o, the loop nest to `stem`.txt and the device code, which the
/// object holds too, to `stem`.src. `lower` gives the pipeline's module, and `settings` its symbol
/// and target.
void compile_for_device(const Halide::Pipeline& pipeline, const std::string& settings,
                        const DeviceKernel& kernel, const std::string& stem,
                        const std::function<Halide::Module()>& lower);

}  // namespace halograd::internal
