#include "generators/compile.h"

#include <algorithm>

#include "generators/kernel_builder.h"
#include "generators/plan_op.h"
#include "ops/ir/op_kernels.h"

namespace halograd::internal {

Compiled compile(const std::vector<OpSource>& definitions, const CompileTarget& target) {
  if (target.folder.empty()) throw std::runtime_error("compile: target: needs a folder");
  const KernelBuilder builder(target);
  Compiled compiled{.warnings = builder.warnings()};
  std::vector<KernelJob> jobs;
  for (const OpSource& definition : definitions) {
    for (PlannedOp& op : plan_op(definition, target.arithmetics, target.is_for_device())) {
      builder.add_shape_classes(op);
      for (const OpKernel& each : kernels_of(op.descriptor)) {
        for (int& entry : each.kernel->entries)
          entry += entry == kNone ? 0 : static_cast<int>(jobs.size());
      }
      const auto is_slow = [](const KernelJob& job) {
        return job.graph.pattern == Pattern::Fallback && !job.graph.repairs;
      };
      if (const auto slow = std::ranges::find_if(op.jobs, is_slow);
          slow != op.jobs.end() && !op.descriptor.is_rule_op) {
        compiled.warnings += slow->location + ": warning: in the op " + slow->op +
                             ": no pattern fits its kernel " + slow->name +
                             ", so that takes a slow schedule\n";
      }
      std::ranges::move(op.jobs, std::back_inserter(jobs));
      compiled.ops.push_back(std::move(op.descriptor));
    }
  }
  KernelCache cache(target.folder, target.name);
  for (const auto& [isa, machine] : builder.machines()) {
    std::vector<std::string>& symbols = compiled.kernels[isa];
    for (const KernelJob& job : jobs) symbols.push_back(builder.add(cache, job, isa));
  }
  cache.build(builder.cache_sizes());
  compiled.objects = cache.objects();
  compiled.loop_nests = cache.notes();
  return compiled;
}

}  // namespace halograd::internal
