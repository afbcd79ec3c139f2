#include "schedules/partition/partition.h"

#include <algorithm>

#include "ops/ir/masks.h"
#include "ops/ir/op_kernels.h"
#include "schedules/partition/gpu_forms.h"
#include "schedules/partition/paired_forms.h"
#include "schedules/partition/phases.h"
#include "schedules/partition/specialize.h"
#include "schedules/partition/step_axes.h"
#include "schedules/partition/stored_buffers.h"
#include "schedules/partition/updates.h"

namespace halograd::internal {
namespace {

void use_own_schedule(OwnSchedule schedule, size_t step_count, std::vector<KernelGraph>& forms) {
  for (KernelGraph& form : forms) {
    if (step_count != 1 || form.plain || form.pattern == Pattern::Contraction ||
        form.pattern == Pattern::SplitContraction || form.pattern == Pattern::Scatter ||
        form.pattern == Pattern::Scan || form.pattern == Pattern::Recurrence) {
      throw DefinitionError(
          "HG_SCHEDULE takes an op that is one kernel, with no contraction, scatter, scan or "
          "plain()");
    }
    form.own_schedule = schedule;
    form.pattern = Pattern::OwnSchedule;
    form.kernel.pattern = pattern_name(form.pattern);
    form.kernel.in_place = false;
  }
}

/// Training on one row or column is too rare to pay for their build.
void drop_vector_routes(std::vector<KernelGraph>& forms) {
  if (forms[0].pattern != Pattern::Contraction) return;
  std::erase_if(forms, [](const KernelGraph& form) {
    return form.pattern == Pattern::RowReduce || form.pattern == Pattern::ColumnReduce;
  });
}

bool is_for_inference(const KernelGraph& form) { return form.pattern == Pattern::Dots; }

class Partitioner {
 public:
  Partitioner(Definition& definition, const PartitionOptions& options, std::vector<KernelJob>& jobs)
      : definition_(definition), options_(options), jobs_(jobs) {}

  Variant run() {
    Variant& variant = definition_.variant;
    std::vector<int> checks;
    checks.reserve(variant.index_checks.size());
    for (const IndexCheck& check : variant.index_checks) checks.push_back(check.slot);
    // Cutting a value into steps changes it, while composite rules and checks need it whole.
    const std::vector<Slot> whole = variant.slots;

    const std::vector<int> results = definition_.written({Role::Output, Role::NewState});
    const bool all_wanted = std::all_of(results.begin(), results.end(),
                                        [&](int slot) { return whole[slot].present == kNone; });
    const std::vector<int> gradients = definition_.written({Role::Gradient});
    std::map<NodeId, int> homes;
    for (const KeptValue& kept : definition_.kept) homes[kept.value] = kept.slot;
    variant.check = steps_of("check", checks, {});
    std::optional<Update> update;
    if (results.size() == 1 && !options_.for_gpu && options_.own_schedule == nullptr)
      update = find_update(definition_, results[0]);
    variant.forward =
        update ? Steps{update_step(results[0], *update)}
               : steps_of("forward", results, {.all_wanted = all_wanted, .homes = homes});
    definition_.keeps_forward_whole = false;
    if (definition_.op.vjp != Source::Composite) add_vjp(gradients);
    variant.jvp = steps_of("jvp", definition_.written({Role::OutputTangent}), {.all_wanted = true});
    std::copy(whole.begin(), whole.end(), variant.slots.begin());
    for (const int slot : results) {
      const auto found = definition_.overwrites.find(whole[slot].value);
      if (found != definition_.overwrites.end()) variant.slots[slot].overwrite = found->second;
    }
    variant.nodes = definition_.graph.nodes();
    return variant;
  }

 private:
  /// It starts with the forward steps of the residuals, which a call that has those leaves out.
  void add_vjp(const std::vector<int>& gradients) {
    Graph& graph = definition_.graph;
    Variant& variant = definition_.variant;
    const bool has_bands = std::ranges::any_of(
        variant.forward, [](const Step& step) { return step.mask.row != kNone; });
    StepOptions options;
    Replacements of_values, of_loads;
    std::vector<int> always;
    for (const KeptValue& kept : definition_.kept) {
      const NodeId load = definition_.load(kept.slot);
      if (kept.when == kNone) {
        always.push_back(kept.slot);
        of_values[kept.value] = load;
      } else {
        of_loads[load] = replace_known(graph, kept.value, of_values);
        // Masked tiles are never written.
        if (has_bands) continue;
        options.homes[of_loads[load]] = kept.slot;
      }
      variant.residuals.push_back({kept.slot, kept.when});
    }
    for (const auto& [slot, value] : definition_.with_kept)
      variant.slots[slot].value = replace_known(graph, value, of_loads);
    for (const Step* step : needed_steps(variant.forward, always)) variant.vjp.push_back(*step);
    std::ranges::move(steps_of("vjp", gradients, options), std::back_inserter(variant.vjp));
  }

  [[nodiscard]] bool speeds_up_narrow_dtypes() const {
    return !options_.for_gpu && options_.takes_narrow_dtypes;
  }

  [[nodiscard]] bool has_integer_kernels() const {
    return definition_.op.integers != Integers::None &&
           definition_.variant.integer_result != IntegerResult::Float32;
  }

  [[nodiscard]] std::string name_of(const std::string& pass) const {
    const OpDescriptor& op = definition_.op;
    std::string name = op.name + "_" + pass;
    for (size_t i = 0; i < op.selectors.size(); ++i) {
      name += "_" + op.parameters[op.selectors[i]].name +
              std::to_string(definition_.variant.selection[i]);
    }
    return name;
  }

  [[nodiscard]] std::vector<int> slots_under(const std::vector<NodeId>& values) const {
    std::vector<int> slots;
    for (const NodeId id : definition_.graph.reachable(values)) {
      const Node node = definition_.graph[id];
      if (node.is<ir::Load>()) slots.push_back(node.as<ir::Load>().slot);
    }
    return slots;
  }

  Step update_step(int slot, const Update& update) {
    definition_.variant.slots[slot].value = update.changes;
    Step step{.reads = slots_under({update.changes}), .writes = {slot}, .base = update.base};
    step.reads.push_back(update.base);
    std::vector<KernelGraph> forms = forms_of({slot}, true);
    for (KernelGraph& form : forms) {
      form.kernel.updates = true;
      // A copy of the result would cost more than any updates.
      if (form.kernel.lookups > 0) form.kernel.buffers.back().inner_stride = InnerStride::Any;
    }
    step.forms = add_jobs(forms, name_of("forward"), has_integer_kernels(), definition_.op.floats);
    return step;
  }

  Steps steps_of(const std::string& pass, const std::vector<int>& slots,
                 const StepOptions& options) {
    const Program found = find_program(definition_, slots, options);
    const auto& [groups, phases] = found;
    const OpDescriptor& op = definition_.op;
    const bool takes_integers = (pass == "forward" || pass == "check") && has_integer_kernels();
    const std::string name = name_of(pass);

    const auto is_masked = [&](size_t step) {
      return std::ranges::any_of(found.phases, [&](const Phase& phase) {
        return phase.mask.row != kNone && std::ranges::count(phase.steps, step) != 0;
      });
    };
    const auto is_blocked = [&](size_t step) {
      return std::ranges::any_of(found.phases, [&](const Phase& phase) {
        return phase.blocked != 0 && std::ranges::count(phase.steps, step) != 0;
      });
    };
    Steps steps;
    for (const std::vector<int>& writes : groups) {
      const std::vector<NodeId> values = definition_.values_of(writes);
      Step step{.reads = slots_under(values), .writes = writes};
      for (const int slot : writes) {
        for (const int read : definition_.read_at_higher_orders[slot]) {
          if (pass == "vjp" && std::ranges::count(step.reads, read) == 0)
            step.reads.push_back(read);
        }
      }
      if (definition_.graph[values[0]].is<ir::Sorted>()) {
        step.sorts = values[0];
      } else if (values.size() > 1 || !definition_.graph[values[0]].is<ir::Load>()) {
        const std::string suffix = groups.size() > 1 ? "_step" + std::to_string(steps.size()) : "";
        add_repair(step, name + suffix);
        std::vector<KernelGraph> forms = forms_of(writes, pass != "jvp");
        if (pass == "vjp" && !options_.for_gpu && is_masked(steps.size()))
          drop_vector_routes(forms);
        if (pass != "forward") std::erase_if(forms, is_for_inference);
        if (pass == "forward" && !options_.for_gpu && options_.own_schedule != nullptr)
          use_own_schedule(options_.own_schedule, groups.size(), forms);
        if (pass != "jvp" && speeds_up_narrow_dtypes())
          add_paired_forms(definition_.variant, forms);
        keep_frozen_operands(definition_.variant, forms);
        if (!is_blocked(steps.size())) fix_extents(definition_, forms);
        step.pieces = forms[0].pieces;
        step.forms = add_jobs(forms, name + suffix, takes_integers, op.floats);
      }
      steps.push_back(std::move(step));
    }
    Steps program;
    const int first = phases_;
    for (const Phase& phase : phases) {
      for (const size_t index : phase.steps) {
        Step& step = program.emplace_back(steps[index]);
        step.blocked = phase.blocked;
        step.mask = phase.mask;
        // Without blocks they mean nothing, and as defaults they take no room in a pack.
        step.phase = phase.blocked == 0 ? 0 : phases_;
        step.blocks_of = phase.blocked == 0 ? 0 : first;
      }
      ++phases_;
    }
    return program;
  }

  std::vector<KernelGraph> forms_of(const std::vector<int>& writes, bool with_routes) const {
    return (options_.for_gpu ? gpu::forms : kernel_forms)(definition_, writes, with_routes);
  }

  /// Takes the mask off the step's contraction, if it has one, and leaves that to Step::repair.
  void add_repair(Step& step, const std::string& name) {
    Graph& graph = definition_.graph;
    const int slot = step.writes[0];
    const NodeId exact = definition_.variant.slots[slot].value;
    const std::vector<NodeId> nodes = graph.reachable({exact});
    const auto sum =
        std::ranges::find_if(nodes, [&](NodeId id) { return masked_product(graph, id) != kNone; });
    if (sum == nodes.end()) return;
    const auto jobs_for = [&](int written, const char* job) {
      return add_jobs(forms_of({written}, false), name + job, false, definition_.op.floats);
    };

    const NodeId result = definition_.load(slot);
    const NodeId is_nan =
        graph.map(Primitive::Not, {graph.map(Primitive::Equal, {result, result})});
    definition_.variant.slots[slot].value = graph.map(Primitive::Select, {is_nan, exact, result});
    step.repair = jobs_for(slot, "_repair");

    const NodeId plain = graph.sum(masked_product(graph, *sum), graph[*sum].over);
    definition_.variant.slots[slot].value = replace_known(graph, exact, {{*sum, plain}});
    if (options_.for_gpu) return;  // The host would have to wait for an alarm.
    // A filter is less to read than the result.
    const Contraction contraction = match_contraction(graph, plain).value_or(Contraction{});
    const bool watches_filter =
        is_window_gather(graph, contraction.a) &&
        !is_subset(graph[graph[graph[*sum].args[0]].args[0]].axes, graph[contraction.b].axes);
    const NodeId watched = watches_filter ? contraction.b : result;
    const NodeId zeros = graph.map(Primitive::Mul, {watched, graph.constant(0)});
    step.alarm =
        jobs_for(definition_.temporary(graph.sum(zeros, graph[zeros].axes), "alarm"), "_alarm");
  }

  std::vector<Kernel> add_jobs(std::vector<KernelGraph> forms, const std::string& name,
                               bool takes_integers, bool takes_floats) {
    std::vector<Kernel> kernels;
    for (KernelGraph& form : forms) {
      if (speeds_up_narrow_dtypes()) choose_stored_buffers(definition_.variant, form);
      const std::string suffix = forms.size() > 1 ? "_form" + std::to_string(kernels.size()) : "";
      kernels.push_back(form.kernel);
      for (const Arithmetic arithmetic : options_.arithmetics) {
        if (!(arithmetic == Arithmetic::I64 ? takes_integers : takes_floats)) continue;
        if (form.only_f32 && arithmetic != Arithmetic::F32) continue;
        kernels.back().entries[static_cast<size_t>(arithmetic)] = static_cast<int>(jobs_.size());
        jobs_.push_back({name + suffix + "_" + arithmetic_name(arithmetic), form, arithmetic});
      }
    }
    return kernels;
  }

  Definition& definition_;
  const PartitionOptions& options_;
  std::vector<KernelJob>& jobs_;
  int phases_ = 1;
};

}  // namespace

Variant partition(Definition& definition, const PartitionOptions& options,
                  std::vector<KernelJob>& jobs) {
  return Partitioner(definition, options, jobs).run();
}

}  // namespace halograd::internal
