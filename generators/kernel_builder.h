// What a build and the tuner's candidates share: a job's knobs, and its place in the cache.
#pragma once

#include "generators/kernel_cache.h"
#include "generators/targets.h"
#include "schedules/tuning/tuning.h"

namespace halograd::internal {

class KernelBuilder {
 public:
  explicit KernelBuilder(const CompileTarget& target);

  /// By HG_ISA_*.
  [[nodiscard]] const std::map<int, Machine>& machines() const { return machines_; }
  [[nodiscard]] const std::string& warnings() const { return tuning_.warnings(); }
  [[nodiscard]] Knobs knobs(const KernelJob& job, int isa) const;
  void add_shape_classes(PlannedOp& op) const;
  /// Equal for kernels with the same code. Empty if the instruction set cannot have the kernel.
  [[nodiscard]] std::string identity(const KernelJob& job, int isa) const;
  /// `job` must outlive it.
  [[nodiscard]] KernelCache::Compile compiler(const KernelJob& job, int isa) const;
  /// Gives the kernel's symbol. `job` must outlive the cache's build.
  std::string add(KernelCache& cache, const KernelJob& job, int isa) const;
  /// What all kernels depend on, beside their identities and the compiler.
  [[nodiscard]] std::string cache_sizes() const;

 private:
  std::map<int, std::string> targets_;
  std::map<int, Machine> machines_;
  Tuning tuning_;
};

}  // namespace halograd::internal
