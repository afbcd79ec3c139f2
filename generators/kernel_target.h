#pragma once

#include <string>

#include "ops/math/float_policy.h"

namespace halograd::internal {

/// `target` with the features that every kernel of the runtime is built with.
inline Halide::Target kernel_target(const std::string& target) {
  Halide::Target features = FloatPolicy::strict(Halide::Target(target));
  features.set_features(
      {Halide::Target::NoRuntime, Halide::Target::NoBoundsQuery, Halide::Target::UserContext});
  // A GPU pays for 64-bit indices with registers, so there the planner cuts larger tensors.
  features.set_feature(Halide::Target::LargeBuffers, !features.has_gpu_feature());
  return features;
}

}  // namespace halograd::internal
