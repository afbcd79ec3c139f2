#include "generators/kernel_builder.h"

#include "generators/halide_generator.h"
#include "halograd/internal/pack.h"
#include "ops/ir/op_kernels.h"
#include "ops/ir/serialize.h"
#include "schedules/tuning/host_cpu.h"

namespace halograd::internal {
namespace {

std::vector<TuningTable> read_tables(const CompileTarget& target) {
  std::vector<TuningTable> tables;
  tables.reserve(target.tables.size());
  for (const std::filesystem::path& path : target.tables) tables.push_back(read_tuning_table(path));
  return tables;
}

/// Code of the op's author is known only by the program that it is linked into.
std::string identity_of(const KernelJob& job) {
  if (!job.graph.has_authors_code()) return job.graph.identity() + arithmetic_name(job.arithmetic);
  static const uint64_t program = checksum(read_file("/proc/self/exe"));
  return job.name + std::to_string(program);
}

}  // namespace

KernelBuilder::KernelBuilder(const CompileTarget& target)
    : targets_(halide_targets(target)), tuning_(read_tables(target)) {
  for (const auto& [isa, halide_target] : targets_) {
    const Machine machine = machine_of(halide_target);
    machines_[isa] = target.processors == "host" && !target.is_for_device()
                         ? as_this_processor(machine)
                         : machine;
  }
}

Knobs KernelBuilder::knobs(const KernelJob& job, int isa) const {
  return tuning_.knobs_for(job, machines_.at(isa));
}

void KernelBuilder::add_shape_classes(PlannedOp& op) const {
  std::vector<Machine> machines;
  machines.reserve(machines_.size());
  for (const auto& [isa, machine] : machines_) machines.push_back(machine);
  tuning_.add_shape_classes(op, machines);
}

std::string KernelBuilder::identity(const KernelJob& job, int isa) const {
  if (job.graph.kernel.paired != 0 && isa != HG_ISA_AVX512) return {};
  return identity_of(job) + targets_.at(isa) +
         tuned_part(knobs(job, isa), machines_.at(isa), job.arithmetic);
}

KernelCache::Compile KernelBuilder::compiler(const KernelJob& job, int isa) const {
  return [&job, target = targets_.at(isa), tuned = knobs(job, isa)](const std::string& symbol,
                                                                    const std::string& stem) {
    compile_kernel(job, tuned, symbol, target, stem);
  };
}

std::string KernelBuilder::add(KernelCache& cache, const KernelJob& job, int isa) const {
  const std::string code = identity(job, isa);
  return code.empty() ? code : cache.add(job.name, code, compiler(job, isa));
}

std::string KernelBuilder::cache_sizes() const {
  std::string text;
  for (const auto& [isa, machine] : machines_)
    text += " " + std::to_string(machine.l1_bytes) + " " + std::to_string(machine.l2_bytes);
  return text;
}

}  // namespace halograd::internal
