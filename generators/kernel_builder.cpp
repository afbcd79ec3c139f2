#include "generators/kernel_builder.h"

#include <algorithm>

#include "generators/halide_adapter.h"
#include "generators/host_cpu.h"
#include "halograd/internal/pack.h"
#include "halograd/internal/serialize.h"

namespace halograd::internal {
namespace {

std::vector<TuningTable> read_tables(const Options& options) {
  std::vector<TuningTable> tables;
  for (const std::string& path : options.each("--table")) tables.push_back(read_tuning_table(path));
  return tables;
}

/// Code of the op's author is known only by the program that it is linked into.
std::string identity_of(const KernelJob& job) {
  if (!job.graph.has_authors_code()) return job.graph.identity() + arithmetic_name(job.arithmetic);
  static const uint64_t program = checksum(read_file("/proc/self/exe"));
  return job.name + std::to_string(program);
}

bool is_for_device(const Options& options) {
  return options.has("--device") && options["--device"] != "cpu";
}

}  // namespace

std::map<int, std::string> targets_of(const Options& options) {
  std::map<int, std::string> targets = resolve_targets(options["--target"]);
  if (!is_for_device(options)) return targets;
  return {{HG_ISA_BASELINE, device_target(options["--device"], targets.begin()->second)}};
}

KernelBuilder::KernelBuilder(const Options& options)
    : targets_(targets_of(options)), tuning_(read_tables(options)) {
  for (const auto& [isa, target] : targets_) {
    const Machine machine = machine_of(target);
    machines_[isa] = options["--target"] == "host" && !is_for_device(options)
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

std::string KernelBuilder::add(KernelCache& cache, const KernelJob& job, int isa) const {
  const std::string& target = targets_.at(isa);
  const Knobs tuned = knobs(job, isa);
  return cache.add(job.name,
                   identity_of(job) + target + tuned_part(tuned, machines_.at(isa), job.arithmetic),
                   [&job, target, tuned](const std::string& symbol, const std::string& stem) {
                     compile_kernel(job, tuned, symbol, target, stem);
                   });
}

std::string KernelBuilder::cache_sizes() const {
  std::string text;
  for (const auto& [isa, machine] : machines_)
    text += " " + std::to_string(machine.l1_bytes) + " " + std::to_string(machine.l2_bytes);
  return text;
}

std::vector<PlannedOp> plan_ops(const Options& options) {
  std::vector<Arithmetic> arithmetics;
  for (const Arithmetic arithmetic : {Arithmetic::F32, Arithmetic::F64, Arithmetic::I64}) {
    if (options.allows("--dtypes", arithmetic_name(arithmetic))) arithmetics.push_back(arithmetic);
  }
  for (const auto& entry : own_schedules()) {
    const auto is_its_op = [&](const RegisteredOp& op) { return op.name == entry.first; };
    if (std::none_of(registered_ops().begin(), registered_ops().end(), is_its_op)) {
      throw DefinitionError("error: HG_SCHEDULE(" + entry.first + ") names no op of its file");
    }
  }
  std::vector<PlannedOp> planned;
  for (const RegisteredOp& op : registered_ops()) {
    if (!options.allows("--ops", op.name)) continue;
    std::ranges::move(plan_op(op, arithmetics, is_for_device(options)),
                      std::back_inserter(planned));
  }
  return planned;
}

}  // namespace halograd::internal
