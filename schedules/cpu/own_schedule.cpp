// Hands a kernel's Funcs to the schedule that the op's author wrote.
#include "halograd/schedule.h"
#include "ops/dsl/record.h"
#include "schedules/cpu/schedules.h"

namespace halograd {
namespace {

template <class T>
T named(const std::map<std::string, T>& all, const std::string& kind, const std::string& name) {
  if (all.contains(name)) return all.at(name);
  std::string known;
  for (const auto& [other, entry] : all) known += " " + other;
  throw internal::DefinitionError("its schedule names the " + kind + " '" + name +
                                  "', but there are only:" + known);
}

}  // namespace

Halide::Func dsl::KernelFuncs::output(const std::string& name) const {
  return named(outputs, "output", name);
}

Halide::Var dsl::KernelFuncs::loop(const std::string& axis) const {
  return named(loops, "axis", axis);
}

Halide::Func dsl::KernelFuncs::reduction(size_t index) const {
  if (index < reductions.size()) return reductions[index];
  throw internal::DefinitionError("its schedule names reduction " + std::to_string(index) +
                                  ", but there are only " + std::to_string(reductions.size()));
}

bool dsl::register_schedule(const char* op, void (*schedule)(const KernelFuncs&)) noexcept {
  internal::own_schedules()[op] = schedule;
  return true;
}

void internal::schedule_as_written(Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  dsl::KernelFuncs funcs;
  funcs.lanes = lowering.knobs().lanes;
  for (const Stage& stage : find_stages(kernel)) {
    if (stage.kind == Stage::Kind::Map) continue;
    Func running = reduce_in_order(lowering, stage, Lowering::point(stage.axes));
    lowering.provide(stage.nodes, running.compute_root());
    funcs.reductions.push_back(running);
  }
  for (const std::vector<int>& group : kernel.output_groups()) {
    const Func output = lowering.define_output(group);
    for (const int buffer : group) funcs.outputs[kernel.buffer_names[buffer]] = output;
  }
  for (const auto& [axis, loop] : kernel.loops_by_axis_name)
    funcs.loops[axis] = Lowering::var(loop);
  kernel.own_schedule(funcs);
}

}  // namespace halograd
