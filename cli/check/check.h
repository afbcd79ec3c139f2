// The checks that every op gets from its descriptor. docs/checks.md lists them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "halograd/device.h"
#include "halograd/dtype.h"
#include "runtime/packs/registry.h"

namespace halograd::check {

inline constexpr uint64_t kDefaultSeed = 1;

struct CheckOptions {
  uint64_t seed = kDefaultSeed;
  Device device;
  std::vector<std::string> checks;  ///< Of check_names(). All if empty.
  std::vector<DType> dtypes;        ///< All if empty.
  bool small = false;               ///< Fewer and smaller samples, for a device that is simulated.
  std::string command = "halograd check";  ///< Starts the line that repeats a failure.
};

/// Of one check in one dtype. It passed if both texts are empty.
struct Outcome {
  std::string check;
  DType dtype = DType::F32;
  /// What went wrong, for which arguments, and the command that repeats it.
  std::string failure;
  /// What could not be run, if nothing went wrong.
  std::string skipped;
};

std::vector<std::string> check_names(Device device);
std::vector<Outcome> check_op(const internal::LoadedOp& op, const CheckOptions& options = {});

}  // namespace halograd::check
