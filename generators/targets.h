// What to compile for.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "schedules/tuning/knob_table.h"

namespace halograd::internal {

struct CompileTarget {
  /// "host", "portable", or Halide's targets with commas between them.
  std::string processors = "host";
  std::string device = "cpu";  ///< Or "cuda", or "opencl".
  std::vector<Arithmetic> arithmetics = {Arithmetic::F32, Arithmetic::F64, Arithmetic::I64};
  std::vector<std::filesystem::path> tables;  ///< A later one goes before an earlier one.
  /// Where kernels are kept from one call to the next. It must hold nothing else.
  std::filesystem::path folder;
  /// Symbols depend on it, so that the results of calls with different names can be linked
  /// together.
  std::string name;

  [[nodiscard]] bool is_for_device() const { return device != "cpu"; }
};

/// Halide's target strings by HG_ISA_*. "host" is resolved, so they can be part of a cache key.
std::map<int, std::string> halide_targets(const CompileTarget& target);

/// With assumed cache sizes.
Machine machine_of(const std::string& halide_target);

}  // namespace halograd::internal
