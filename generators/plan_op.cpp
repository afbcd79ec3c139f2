#include "generators/plan_op.h"

#include <algorithm>
#include <set>

#include "autodiff/autodiff.h"
#include "ops/dsl/index_checks.h"
#include "ops/ir/op_kernels.h"
#include "ops/ir/products.h"
#include "schedules/lowering/plain_probe.h"

namespace halograd::internal {
namespace {

/// Takes the variants of one op, with no pullbacks.
PlannedOp plan_variants(std::vector<Definition>& definitions, const PartitionOptions& options) {
  PlannedOp planned;
  std::vector<Variant> variants;
  Source vjp = Source::None;
  Source jvp = Source::None;
  bool lacks_jvp = false;
  for (Definition& definition : definitions) {
    differentiate(definition, halide_can_differentiate);
    variants.push_back(partition(definition, options, planned.jobs));
    vjp = std::max(vjp, definition.op.vjp);
    jvp = std::max(jvp, definition.op.jvp);
    lacks_jvp |= definition.op.vjp != Source::None && definition.op.jvp == Source::None;
    planned.descriptor = definition.op;
  }
  planned.descriptor.variants = std::move(variants);
  planned.descriptor.arithmetics = options.arithmetics;
  planned.descriptor.vjp = vjp;
  planned.descriptor.jvp = lacks_jvp ? Source::None : jvp;
  return planned;
}

std::vector<Definition> checked_variants(const OpSource& op) {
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
    definition.keeps_forward_whole = op.schedule != nullptr;
    // Before the derivatives, so that they follow the author's order of factors.
    for (const int slot : definition.written({Role::Output})) {
      const NodeId value = with_plain_contractions(definition, variant.slots[slot].value);
      variant.slots[slot].value = value;
    }
    definition.rule_op_prefix = op.name + "_rule_" + std::to_string(ordinal++) + "_";
  }
  // The op has one kind of derivative for all of its variants.
  if (!std::ranges::all_of(definitions, can_use_composite_derivatives)) {
    for (Definition& definition : definitions) definition.composite_derivatives = false;
  }
  return definitions;
}

std::vector<PlannedOp> plan_with_rule_ops(const OpSource& op, PartitionOptions options) {
  const std::vector<Definition> recorded = checked_variants(op);
  std::vector<Definition> variants = recorded;
  std::vector<PlannedOp> planned{plan_variants(variants, options)};
  options.own_schedule = nullptr;
  for (size_t index = 0; index < variants.size(); ++index) {
    std::set<NodeId> done;
    for (std::set<NodeId> pending = variants[index].rule_ops; !pending.empty();) {
      const NodeId value = pending.extract(pending.begin()).value();
      if (!done.insert(value).second) continue;
      std::vector own{rule_op(recorded[index], value)};
      planned.push_back(plan_variants(own, options));
      pending.merge(own[0].rule_ops);
      variants[index].linear_ops.merge(own[0].linear_ops);
    }
    for (const size_t states : variants[index].linear_ops) {
      std::vector own{linear_op(recorded[index], states)};
      planned.push_back(plan_variants(own, options));
    }
  }
  return planned;
}

void label_jobs(PlannedOp& planned, const std::string& op, const std::string& location) {
  for (KernelJob& job : planned.jobs) {
    job.op = op;
    job.location = job.graph.plain ? job.graph.plain->location : location;
  }
  for (const auto& [pass, kernel] : kernels_of(planned.descriptor)) {
    for (const int entry : kernel->entries) {
      if (entry != kNone) planned.jobs[entry].pass = pass;
    }
  }
}

/// With only the passes that are ordered.
Definition definition_of(const OpDescriptor& op, const Variant& variant, bool has_vjp) {
  Definition definition{.op = op, .variant = variant, .graph = Graph(variant.nodes)};
  definition.op.variants.clear();
  definition.variant.vjp.clear();
  definition.variant.residuals.clear();
  if (!has_vjp) definition.op.vjp = Source::Composite;
  for (Slot& slot : definition.variant.slots) {
    if (slot.role == Role::OutputTangent) slot.value = kNone;
    if (slot.overwrite.base != kNone) definition.overwrites[slot.value] = slot.overwrite;
  }
  if (std::ranges::any_of(variant.nodes, &Node::is<ir::Plain>))
    throw DefinitionError("it is written in plain Halide, which only its own build can compile");
  for (const int slot : definition.written({Role::Output})) {
    const NodeId value = with_plain_contractions(definition, variant.slots[slot].value);
    definition.variant.slots[slot].value = value;
  }
  return definition;
}

}  // namespace

PlannedOp plan_op(const OrderedOp& ordered) {
  PlannedOp planned{deserialize<OpDescriptor>(ordered.descriptor)};
  OpDescriptor& op = planned.descriptor;
  const PartitionOptions options{.arithmetics = op.arithmetics,
                                 .takes_narrow_dtypes = ordered.takes_narrow_dtypes};
  for (Variant& variant : op.variants) {
    Definition definition = definition_of(op, variant, ordered.has_vjp);
    variant = partition(definition, options, planned.jobs);
  }
  label_jobs(planned, op.name, "a program");
  return planned;
}

std::string error_in(const std::string& op, const std::string& location, const std::string& why) {
  return location + ": error: in the op " + op + ": " + why;
}

std::vector<PlannedOp> plan_op(const OpSource& op, const std::vector<Arithmetic>& arithmetics,
                               bool for_gpu) {
  try {
    // A build of f32 alone is meant to be small.
    const bool takes_narrow_dtypes = arithmetics != std::vector{Arithmetic::F32};
    std::vector<PlannedOp> all =
        plan_with_rule_ops(op, {arithmetics, for_gpu, op.schedule, takes_narrow_dtypes});
    for (PlannedOp& planned : all) label_jobs(planned, op.name, op.location);
    return all;
  } catch (const DefinitionError& error) {
    throw DefinitionError(
        error_in(op.name, error.location.empty() ? op.location : error.location, error.what()));
  }
}

}  // namespace halograd::internal
