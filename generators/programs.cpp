#include "generators/programs.h"

#include <algorithm>
#include <set>

#include "autodiff/autodiff.h"
#include "generators/steps.h"
#include "ops/dsl/masks.h"
#include "runtime/tuner/op_kernels.h"
#include "schedules/gpu_forms.h"

namespace halograd::internal {
namespace {

std::vector<NodeId> values_of(const Variant& variant, const std::vector<int>& slots) {
  std::vector<NodeId> values;
  for (const int slot : slots) {
    if (variant.slots[slot].value != kNone) values.push_back(variant.slots[slot].value);
  }
  return values;
}

std::vector<int> slots_of(const Variant& variant, std::initializer_list<Role> roles) {
  std::vector<int> slots;
  for (const Role role : roles) {
    for (const int slot : variant.slots_of(role)) {
      if (variant.slots[slot].value != kNone) slots.push_back(slot);
    }
  }
  return slots;
}

/// Adds a check for each index that a scatter, or a gather without a fill, takes from an argument.
void add_index_checks(Definition& definition) {
  Graph& graph = definition.graph;
  const Variant& variant = definition.variant;
  std::set<std::pair<NodeId, int>> done;
  for (const NodeId id :
       graph.reachable(values_of(variant, slots_of(variant, {Role::Output, Role::NewState})))) {
    const Node node = graph[id];
    if (!is_scatter(node) && (node.kind != NodeKind::Gather || gather_fill(node) != kNone))
      continue;
    if (definition.unchecked.contains(id)) continue;
    for (const auto& [axis, index] : indices_of(node)) {
      const std::vector<NodeId> parts = graph.reachable({index});
      const auto load = std::find_if(parts.begin(), parts.end(), [&](NodeId part) {
        return graph[part].kind == NodeKind::Load && !definition.unchecked.contains(part);
      });
      if (load == parts.end() || !done.emplace(index, axis).second) continue;
      const std::string name = variant.slots[graph[*load].index].name;
      definition.check_index(index, graph.extent(axis_bit(axis)), name, false);
    }
  }
}

void use_own_schedule(const std::string& op, size_t step_count, std::vector<KernelGraph>& forms) {
  const auto schedule = own_schedules().find(op);
  if (schedule == own_schedules().end()) return;
  for (KernelGraph& form : forms) {
    if (step_count != 1 || form.plain || form.pattern == Pattern::Contraction ||
        form.pattern == Pattern::SplitContraction || form.pattern == Pattern::Scatter ||
        form.pattern == Pattern::Scan) {
      throw DefinitionError(
          "HG_SCHEDULE takes an op that is one kernel, with no contraction, scatter, scan or "
          "plain()");
    }
    form.own_schedule = schedule->second;
    form.pattern = Pattern::OwnSchedule;
    form.kernel.pattern = pattern_name(form.pattern);
    form.kernel.in_place = false;
  }
}

class OpPlanner {
 public:
  OpPlanner(const std::vector<Arithmetic>& arithmetics, bool for_gpu)
      : arithmetics_(arithmetics), for_gpu_(for_gpu) {}

  /// Takes the variants of one op, with no pullbacks.
  PlannedOp plan(std::vector<Definition>& definitions) {
    std::vector<Variant> variants;
    Source vjp = Source::None;
    Source jvp = Source::None;
    bool lacks_jvp = false;
    for (Definition& definition : definitions) {
      variants.push_back(plan_variant(definition));
      vjp = std::max(vjp, definition.op.vjp);
      jvp = std::max(jvp, definition.op.jvp);
      lacks_jvp |= definition.op.vjp != Source::None && definition.op.jvp == Source::None;
      result_.descriptor = definition.op;
    }
    result_.descriptor.variants = std::move(variants);
    result_.descriptor.arithmetics = arithmetics_;
    result_.descriptor.vjp = vjp;
    result_.descriptor.jvp = lacks_jvp ? Source::None : jvp;
    return std::move(result_);
  }

 private:
  Variant plan_variant(Definition& definition) {
    Variant& variant = definition.variant;
    std::vector<int> checks;
    checks.reserve(variant.index_checks.size());
    for (const IndexCheck& check : variant.index_checks) checks.push_back(check.slot);
    differentiate(definition);
    // Cutting a value into steps changes it, while composite rules and checks need it whole.
    const std::vector<Slot> whole = variant.slots;

    const std::vector<int> results = slots_of(variant, {Role::Output, Role::NewState});
    const bool all_wanted = std::all_of(results.begin(), results.end(),
                                        [&](int slot) { return whole[slot].present == kNone; });
    variant.check = program(definition, "check", checks, false);
    variant.forward = program(definition, "forward", results, all_wanted);
    if (definition.op.vjp != Source::Composite)
      variant.vjp = program(definition, "vjp", slots_of(variant, {Role::Gradient}), false);
    variant.jvp = program(definition, "jvp", slots_of(variant, {Role::OutputTangent}), true);
    std::copy(whole.begin(), whole.end(), variant.slots.begin());
    variant.nodes = definition.graph.nodes();
    return variant;
  }

  Program program(Definition& definition, const std::string& role, const std::vector<int>& slots,
                  bool all_wanted) {
    const std::vector<std::vector<int>> groups = find_steps(definition, slots, all_wanted);
    const Blocking blocking = role == "check" ? Blocking() : split_into_blocks(definition, groups);
    const OpDescriptor& op = definition.op;
    const bool takes_integers = op.integers != Integers::None &&
                                definition.variant.integer_result != IntegerResult::Float32 &&
                                (role == "forward" || role == "check");
    std::string name = op.name + "_" + role;
    for (size_t i = 0; i < op.selectors.size(); ++i) {
      name += "_" + op.parameters[op.selectors[i]].name +
              std::to_string(definition.variant.selection[i]);
    }

    Program steps;
    for (const std::vector<int>& writes : groups) {
      Step step{.writes = writes, .blocked = blocking.axes, .triangle = blocking.triangle};
      const std::vector<NodeId> values = values_of(definition.variant, writes);
      for (const NodeId id : definition.graph.reachable(values)) {
        const Node node = definition.graph[id];
        if (node.kind == NodeKind::Load) step.reads.push_back(node.index);
      }
      for (const int slot : writes) {
        for (const int read : definition.read_at_higher_orders[slot]) {
          if (role == "vjp" && std::ranges::count(step.reads, read) == 0)
            step.reads.push_back(read);
        }
      }
      if (definition.graph[values[0]].kind == NodeKind::Sorted) {
        step.sorts = values[0];
      } else if (values.size() > 1 || definition.graph[values[0]].kind != NodeKind::Load) {
        const std::string suffix = groups.size() > 1 ? "_step" + std::to_string(steps.size()) : "";
        add_repair(definition, step, name + suffix);
        std::vector<KernelGraph> forms = forms_of(definition, writes, role != "jvp");
        if (role == "forward" && !for_gpu_) use_own_schedule(op.name, groups.size(), forms);
        step.pieces = forms[0].pieces;
        step.forms = add_jobs(forms, name + suffix, takes_integers, op.floats);
      }
      steps.push_back(std::move(step));
    }
    return steps;
  }

  std::vector<KernelGraph> forms_of(Definition& definition, const std::vector<int>& writes,
                                    bool with_routes) const {
    return (for_gpu_ ? gpu::forms : kernel_forms)(definition, writes, with_routes);
  }

  /// Takes the mask off the step's contraction, if it has one, and leaves that to Step::repair.
  void add_repair(Definition& definition, Step& step, const std::string& name) {
    Graph& graph = definition.graph;
    const int slot = step.writes[0];
    const NodeId exact = definition.variant.slots[slot].value;
    const std::vector<NodeId> nodes = graph.reachable({exact});
    const auto sum =
        std::ranges::find_if(nodes, [&](NodeId id) { return masked_product(graph, id) != kNone; });
    if (sum == nodes.end()) return;
    const auto jobs_for = [&](int written, const char* job) {
      return add_jobs(forms_of(definition, {written}, false), name + job, false,
                      definition.op.floats);
    };

    const NodeId result = definition.load(slot);
    const NodeId is_nan =
        graph.map(Primitive::Not, {graph.map(Primitive::Equal, {result, result})});
    definition.variant.slots[slot].value = graph.map(Primitive::Select, {is_nan, exact, result});
    step.repair = jobs_for(slot, "_repair");

    const NodeId plain = graph.sum(masked_product(graph, *sum), graph[*sum].over);
    definition.variant.slots[slot].value = replace_known(graph, exact, {{*sum, plain}});
    if (for_gpu_) return;  // The host would have to wait for an alarm.
    // A filter is less to read than the result.
    const Contraction contraction = match_contraction(graph, plain).value_or(Contraction{});
    const bool watches_filter =
        is_window_gather(graph, contraction.a) &&
        !is_subset(graph[graph[graph[*sum].args[0]].args[0]].axes, graph[contraction.b].axes);
    const NodeId watched = watches_filter ? contraction.b : result;
    const NodeId zeros = graph.map(Primitive::Mul, {watched, graph.constant(0)});
    step.alarm =
        jobs_for(definition.temporary(graph.sum(zeros, graph[zeros].axes), "alarm"), "_alarm");
  }

  std::vector<Kernel> add_jobs(const std::vector<KernelGraph>& forms, const std::string& name,
                               bool takes_integers, bool takes_floats) {
    std::vector<Kernel> kernels;
    for (const KernelGraph& form : forms) {
      const std::string suffix = forms.size() > 1 ? "_form" + std::to_string(kernels.size()) : "";
      kernels.push_back(form.kernel);
      for (const Arithmetic arithmetic : arithmetics_) {
        if (!(arithmetic == Arithmetic::I64 ? takes_integers : takes_floats)) continue;
        if (form.only_f32 && arithmetic != Arithmetic::F32) continue;
        kernels.back().entries[static_cast<size_t>(arithmetic)] =
            static_cast<int>(result_.jobs.size());
        result_.jobs.push_back(
            {name + suffix + "_" + arithmetic_name(arithmetic), form, arithmetic});
      }
    }
    return kernels;
  }

  const std::vector<Arithmetic>& arithmetics_;
  bool for_gpu_;
  PlannedOp result_;
};

std::vector<Definition> checked_variants(const RegisteredOp& op) {
  std::vector<Definition> definitions = record_variants(op);
  int ordinal = 0;
  for (Definition& definition : definitions) {
    Variant& variant = definition.variant;
    if (variant.slots_of(Role::Output).empty() && variant.slots_of(Role::NewState).empty()) {
      throw DefinitionError("it has no output and updates no state");
    }
    require_determined_axes(definition);
    add_index_checks(definition);
    if (!definition.op.floats) {
      for (Slot& slot : variant.slots) slot.differentiable = false;
    }
    expand_pullbacks(definition);
    definition.rule_op_prefix = op.name + "_rule_" + std::to_string(ordinal++) + "_";
  }
  return definitions;
}

std::vector<PlannedOp> plan_with_rule_ops(const RegisteredOp& op, const OpPlanner& planner) {
  const std::vector<Definition> recorded = checked_variants(op);
  std::vector<Definition> variants = recorded;
  std::vector<PlannedOp> planned{OpPlanner(planner).plan(variants)};
  for (size_t index = 0; index < variants.size(); ++index) {
    std::set<NodeId> done;
    for (std::set<NodeId> pending = variants[index].rule_ops; !pending.empty();) {
      const NodeId value = pending.extract(pending.begin()).value();
      if (!done.insert(value).second) continue;
      std::vector own{rule_op(recorded[index], value)};
      planned.push_back(OpPlanner(planner).plan(own));
      pending.merge(own[0].rule_ops);
    }
  }
  return planned;
}

}  // namespace

const char* arithmetic_name(Arithmetic arithmetic) {
  return kArithmeticNames.at(static_cast<size_t>(arithmetic)).data();
}

std::string error_in(const std::string& op, const std::string& location, const std::string& why) {
  return location + ": error: in the op " + op + ": " + why;
}

std::vector<PlannedOp> plan_op(const RegisteredOp& op, const std::vector<Arithmetic>& arithmetics,
                               bool for_gpu) {
  try {
    std::vector<PlannedOp> all = plan_with_rule_ops(op, OpPlanner(arithmetics, for_gpu));
    for (PlannedOp& planned : all) {
      for (KernelJob& job : planned.jobs) {
        job.op = op.name;
        job.location = job.graph.plain ? job.graph.plain->location : op.location;
      }
      for (const auto& [pass, kernel] : kernels_of(planned.descriptor)) {
        for (const int entry : kernel->entries) {
          if (entry != kNone) planned.jobs[entry].pass = pass;
        }
      }
    }
    return all;
  } catch (const DefinitionError& error) {
    throw DefinitionError(
        error_in(op.name, error.location.empty() ? op.location : error.location, error.what()));
  }
}

}  // namespace halograd::internal
