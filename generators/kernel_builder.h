// What a build and the tuner's candidates share: a job's knobs, and its place in the cache.
#pragma once

#include "generators/kernel_cache.h"
#include "generators/options.h"
#include "generators/tuning.h"

namespace halograd::internal {

/// Halide's targets by HG_ISA_*, for the options --target and --device.
std::map<int, std::string> targets_of(const Options& options);

/// Reads those options, and --table.
class KernelBuilder {
 public:
  explicit KernelBuilder(const Options& options);

  /// By HG_ISA_*.
  [[nodiscard]] const std::map<int, Machine>& machines() const { return machines_; }
  [[nodiscard]] const std::string& warnings() const { return tuning_.warnings(); }
  [[nodiscard]] Knobs knobs(const KernelJob& job, int isa) const;
  void add_shape_classes(PlannedOp& op) const;
  /// Gives the kernel's symbol. `job` must outlive the cache's build.
  std::string add(KernelCache& cache, const KernelJob& job, int isa) const;
  /// What all kernels depend on, beside their identities and the compiler.
  [[nodiscard]] std::string cache_sizes() const;

 private:
  std::map<int, std::string> targets_;
  std::map<int, Machine> machines_;
  Tuning tuning_;
};

/// The file's ops, as far as the options --ops and --dtypes allow.
std::vector<PlannedOp> plan_ops(const Options& options);

}  // namespace halograd::internal
