// Compiled kernels by their Halide pipelines, so that a change to one schedule leaves the kernels
// of the others alone.
#pragma once

#include <functional>
#include <string>

#include "Halide.h"

namespace halograd::internal {

/// Gives `stem`.o, .txt and a device's .src: those of an equal pipeline that was compiled before,
/// or else what `compile` writes. `settings` is all else that the code depends on.
void compile_or_reuse(const Halide::Pipeline& pipeline, const std::string& settings,
                      const std::string& stem, const std::function<void()>& compile);

}  // namespace halograd::internal
