#include "generators/candidates.h"

#include <algorithm>

#include "generators/emit.h"
#include "generators/kernel_builder.h"
#include "generators/plan_op.h"
#include "ops/ir/op_kernels.h"

namespace halograd::internal {
namespace {

std::vector<KernelJob> requested_jobs(const Options& options) {
  const std::vector<OpSource> definitions = options.definitions();
  std::vector<PlannedOp> planned;
  if (!definitions.empty())
    planned = plan_op(definitions[0], options.target.arithmetics, options.target.is_for_device());
  if (planned.empty() ||
      std::to_string(definition_checksum(planned[0].descriptor)) != options.checksum) {
    throw std::runtime_error("the op " + options.ops.at(0) +
                             " differs from that of its generator; build it again");
  }
  PlannedOp& op = planned[0];
  const std::vector<OpKernel> kernels = kernels_of(op.descriptor);
  const auto shapes = static_cast<ShapeClass>(std::ranges::find(kShapeClassNames, options.shapes) -
                                              kShapeClassNames.begin());
  std::vector<KernelJob> jobs;
  for (const size_t number : options.kernels) {
    jobs.push_back(op.jobs.at(
        kernels.at(number).kernel->entries[entry_index(options.tuned, ShapeClass::Any)]));
    jobs.back().shapes = shapes;
  }
  return jobs;
}

int requested_isa(const Options& options, const KernelBuilder& builder) {
  const auto beyond = builder.machines().upper_bound(options.widest_isa);
  if (beyond == builder.machines().begin()) {
    throw std::runtime_error("this processor cannot run kernels for " + options.target.processors);
  }
  return std::prev(beyond)->first;
}

/// A default need not be among the values that a table can name.
std::string word_for(const Knob& knob, int value) {
  const auto found = std::ranges::find(knob.values, value);
  return found == knob.values.end() ? kDefaultValue : knob.word(found - knob.values.begin());
}

/// Or the tuner would try the author's autoscheduler against itself.
Knobs with_autoscheduler_named(Knobs knobs, const KernelJob& job) {
  if (!job.graph.plain || knobs.autoscheduler != 0) return knobs;
  const auto* found = std::ranges::find(kAutoschedulers, job.graph.plain->autoscheduler);
  if (found != kAutoschedulers.end())
    knobs.autoscheduler = 1 + static_cast<int>(found - kAutoschedulers.begin());
  return knobs;
}

}  // namespace

void print_knobs(const Options& options, std::ostream& out) {
  const KernelBuilder builder(options.target);
  const int isa = requested_isa(options, builder);
  const KernelJob job = requested_jobs(options).at(0);
  const Knobs present = with_autoscheduler_named(builder.knobs(job, isa), job);
  const Knobs defaults =
      with_autoscheduler_named(default_knobs(builder.machines().at(isa), job.arithmetic), job);
  out << builder.machines().at(isa).name << '\n';
  for (const Knob& knob : knob_table(builder.machines().at(isa).name)) {
    if (!knob.affects(job.graph.pattern)) continue;
    std::vector<int> values = knob.values;
    const auto place = std::ranges::lower_bound(values, defaults.*knob.member);
    if (place == values.end() || *place != defaults.*knob.member)
      values.insert(place, defaults.*knob.member);
    out << knob.name << ' ' << word_for(knob, present.*knob.member) << ' '
        << word_for(knob, defaults.*knob.member);
    for (const int value : values) out << ' ' << word_for(knob, value);
    out << '\n';
  }
}

void build_candidate(const Options& options) {
  const KernelBuilder builder(options.target);
  const int isa = requested_isa(options, builder);
  const std::vector<KernelJob> jobs = requested_jobs(options);
  const std::string& stem = options.output;
  KernelCache cache(options.target.folder, options.target.name);
  std::vector<std::string> symbols;
  symbols.reserve(jobs.size());
  for (const KernelJob& job : jobs) symbols.push_back(builder.add(cache, job, isa));
  cache.build();
  write_if_changed(stem + ".cpp", emit_exported_table(options.target.name, symbols));
  write_if_changed(stem + ".objects", emit_object_list(cache.objects()));
}

}  // namespace halograd::internal
