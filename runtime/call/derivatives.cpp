// The VJP and the JVP on kernels, and what they read.
#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/base/profile.h"
#include "runtime/call/execute.h"
#include "runtime/plan/copy.h"

namespace halograd::internal {
namespace {

/// Gives the slots of `role` the plan's extras from `first` on.
void set_per_output(const BoundCall& call, const CallPlan& plan, Frame& frame, size_t first,
                    Role role) {
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    const int origin = call.output_slots[output];
    const int slot = role == Role::Output ? origin : call.variant->derived(role, origin);
    const Operand operand = plan.extra(first + output);
    if (operand.defined() && slot != kNone) frame.set(slot, operand);
  }
}

/// Calls `visit` with the index of each of the request's tensors that takes part in the entry.
template <class Visit>
void for_each_place(const PreparedCall& prepared, const Binding& entry, Visit visit) {
  for (size_t index = 0; index < prepared.places.size(); ++index) {
    const PreparedCall::Place& place = prepared.places[index];
    if (!prepared.call.op.parameters[place.parameter].list || place.entry == entry.entry())
      visit(index, place);
  }
}

/// Adds up the gradient of a broadcast input along the dimensions in which it was repeated.
void plan_sum_to_shape(CallPlan& plan, size_t result, const Operand& full, const Sizes& shape) {
  const TensorLayout& from = *full.layout;
  const auto added = std::ssize(from.shape) - std::ssize(shape);
  Sizes kept = shape;
  kept.insert(kept.begin(), added, 1);
  const Sizes strides = strides_like(kept, {&from});
  const Operand sum = plan.new_result(
      result, make_layout(from.dtype, shape, Sizes(strides.begin() + added, strides.end())));
  plan_library_op(plan, "sum", {full, repeated_dims(shape, from.shape), true},
                  {sum.address, make_layout(from.dtype, kept, strides)});
}

/// The last of `wanted` says whether views are.
void plan_gradients(const PreparedCall& prepared, std::span<const bool> wanted, size_t residuals,
                    CallPlan& plan, const OperandArguments& arguments, const Binding& entry) {
  const BoundCall& call = prepared.call;
  const Plan::Scope scope(plan);
  Frame frame = plan.frame(entry, arguments);
  set_per_output(call, plan, frame, 0, Role::Output);
  set_per_output(call, plan, frame, call.outputs.size(), Role::Cotangent);
  std::vector<int> known;
  for (size_t index = 0; index < residuals; ++index) {
    const Operand residual = plan.extra(2 * call.outputs.size() + index);
    if (residual.defined())
      frame.set(known.emplace_back(call.variant->residuals[index].slot), residual);
  }
  std::vector<int> slots;
  std::vector<size_t> results;
  for_each_place(prepared, entry, [&](size_t index, const PreparedCall::Place& place) {
    if (!wanted[index]) return;
    slots.push_back(call.variant->derived(Role::Gradient, place.slot));
    results.push_back(index);
  });
  const auto input_shape = [&](size_t index) -> const Sizes& {
    const PreparedCall::Place& place = prepared.places[index];
    return arguments[place.parameter].tensors[place.entry].layout->shape;
  };
  frame.memory_for = [&](int slot, const SharedLayout& layout) {
    const size_t place = std::ranges::find(slots, slot) - slots.begin();
    const bool is_result = place < slots.size() && layout->shape == input_shape(results[place]);
    return is_result ? plan.new_result(results[place], layout) : Operand();
  };
  frame.prefers_views = wanted.back();
  frame.compute(call.variant->vjp, slots, known);
  for (size_t place = 0; place < slots.size(); ++place) {
    const Operand& full = frame.get(slots[place]);
    if (full.layout->shape != input_shape(results[place])) {
      plan_sum_to_shape(plan, results[place], full, input_shape(results[place]));
    } else if (!plan.has_result(results[place])) {
      plan.alias_result(results[place], full);
    }
  }
}

void plan_vjp(const PreparedCall& prepared, const PlanKey& key, CallPlan& plan,
              const OperandArguments& arguments) {
  const BoundCall& call = prepared.call;
  plan_checks(plan, call, arguments, true);
  const size_t outputs = call.outputs.size();
  // With nothing coming in the gradients are zero, even where statistics of no elements are NaN.
  if (std::any_of(key.extras.begin() + outputs, key.extras.begin() + 2 * outputs,
                  [](const Tensor* tensor) { return tensor != nullptr && tensor->numel() > 0; })) {
    for (const Binding& entry : call.entries)
      plan_gradients(prepared, key.flags, key.extras.size() - 2 * outputs, plan, arguments, entry);
  }
  for (size_t index = 0; index < prepared.places.size(); ++index) {
    if (!key.flags[index] || plan.has_result(index)) continue;
    const PreparedCall::Place& place = prepared.places[index];
    const TensorLayout& input = *arguments[place.parameter].tensors[place.entry].layout;
    plan_copy(plan, plan.new_result(index, checked_layout(plan.op(), input.dtype, input.shape, {})),
              plan_constant(plan, 0, input.dtype, input.shape));
  }
}

void plan_jvp(const PreparedCall& prepared, CallPlan& plan, const OperandArguments& arguments) {
  const BoundCall& call = prepared.call;
  const Variant& variant = *call.variant;
  plan_checks(plan, call, arguments, false);
  const Frame first = plan.frame(call.entries[0], arguments);
  std::vector<int> wanted;
  std::vector<Operand> results;
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    const int slot = variant.derived(Role::OutputTangent, call.output_slots[output]);
    const std::optional<TensorSpec>& spec = call.outputs[output];
    if (slot == kNone || !spec) continue;
    results.push_back(plan.new_result(output, first.layout(slot, to_sizes(spec->shape))));
    wanted.push_back(slot);
  }
  const Operand passed = plan_constant(plan, 1, DType::Bool, {});
  for (const Binding& entry : call.entries) {
    const Plan::Scope scope(plan);
    Frame frame = plan.frame(entry, arguments);
    set_per_output(call, plan, frame, 0, Role::Output);
    for (size_t place = 0; place < wanted.size(); ++place) frame.set(wanted[place], results[place]);
    for_each_place(prepared, entry, [&](size_t index, const PreparedCall::Place& place) {
      const Operand tangent = plan.extra(call.outputs.size() + index);
      if (!tangent.defined()) return;
      const int slot = variant.derived(Role::Tangent, place.slot);
      frame.set(slot, tangent);
      if (const int flag = variant.derived(Role::Tangent, slot); flag != kNone)
        frame.set(flag, passed);
    });
    frame.compute(variant.jvp, wanted);
  }
}

}  // namespace

void require_derivative(const BoundCall& call) {
  if (call.variant->slots_of(Role::Gradient).empty()) {
    fail(call.op.name, call.op.parameters[0].name, "the op has no derivative",
         ErrorKind::Unsupported);
  }
  if (!is_floating(call.dtype)) {
    fail(call.op.name, call.op.parameters[0].name,
         std::string("there is no derivative in ") + dtype_name(call.dtype),
         ErrorKind::Unsupported);
  }
}

SlotFlags wanted_gradients(const BoundCall& call, const SlotFlags& stop_gradients) {
  require_derivative(call);
  if (stop_gradients.size() > call.arguments.size()) {
    fail(call.op.name, "stop_gradients", "has more slots than the op has arguments");
  }
  SlotFlags wanted(call.arguments.size());
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    const int slot = slot_of_parameter(*call.variant, parameter);
    const std::vector<TensorSpec>& tensors = call.arguments[parameter].tensors;
    for (size_t entry = 0; entry < tensors.size(); ++entry) {
      wanted[parameter].push_back(!is_set(stop_gradients, parameter, entry) && slot != kNone &&
                                  call.variant->slots[slot].differentiable &&
                                  !call.is_number(call.variant->slots[slot]) &&
                                  is_floating(tensors[entry].dtype));
    }
  }
  return wanted;
}

std::vector<int> saved_slots(const BoundCall& call, const SlotFlags& wanted) {
  const Variant& variant = *call.variant;
  if (call.op.vjp == Source::Composite) return variant.slots_of(Role::Input);
  std::vector<int> gradients;
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    if (std::count(wanted[parameter].begin(), wanted[parameter].end(), true) == 0) continue;
    gradients.push_back(variant.derived(Role::Gradient, slot_of_parameter(variant, parameter)));
  }
  std::vector<const Step*> steps = needed_steps(variant.vjp, gradients);
  for (const IndexCheck& check : variant.index_checks) {
    if (!is_checked_again(check)) continue;
    for (const Step* step : needed_steps(variant.check, {check.slot})) steps.push_back(step);
  }
  std::vector<int> saved;
  for (const Step* step : steps) {
    std::copy_if(step->reads.begin(), step->reads.end(), std::back_inserter(saved),
                 [&](int slot) { return variant.slots[slot].role <= Role::Output; });
  }
  std::sort(saved.begin(), saved.end());
  saved.erase(std::unique(saved.begin(), saved.end()), saved.end());
  return saved;
}

SlotFlags by_slot(const PreparedCall& prepared, std::span<const bool> flags) {
  SlotFlags slots;
  for (const ArgumentOf<TensorSpec>& argument : prepared.call.arguments)
    slots.emplace_back(argument.tensors.size());
  for (size_t index = 0; index < flags.size(); ++index)
    slots[prepared.places[index].parameter][prepared.places[index].entry] = flags[index];
  return slots;
}

Flags saved_tensors(PreparedCall& prepared, std::span<const bool> wanted) {
  const auto find = [&] {
    const std::vector<int> slots = saved_slots(prepared.call, by_slot(prepared, wanted));
    Flags flags;
    for (const PreparedCall::Place& place : prepared.places)
      flags.push_back(place.slot == kNone || std::ranges::count(slots, place.slot) > 0);
    for (const int slot : prepared.call.output_slots)
      flags.push_back(std::ranges::count(slots, slot) > 0);
    return flags;
  };
  if (prepared.call.arguments.size() > 64) return find();
  uint64_t parameters = 0;
  for (size_t index = 0; index < wanted.size(); ++index)
    parameters |= static_cast<uint64_t>(wanted[index]) << prepared.places[index].parameter;
  return *prepared.remembered(parameters, find);
}

void kernel_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                std::span<const Tensor> cotangents, std::span<const bool> wanted,
                std::span<Tensor> gradients, std::span<const Tensor> residuals,
                bool prefers_views) {
  const OpTimer timer(prepared.call.op.name, " (vjp)");
  PlanKey key(Pass::Vjp);
  key.add(outputs);
  key.add(cotangents);
  key.add(residuals);
  key.flags.append(wanted);
  key.flags.push_back(prefers_views);
  const auto fill = [&](CallPlan& plan, const OperandArguments& arguments) {
    plan_vjp(prepared, key, plan, arguments);
  };
  const auto plan = prepared.plan(key, gradients.size(), fill);
  plan->make_results(request.device, key, gradients);
  plan->run(request, key, gradients);
}

void kernel_jvp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                std::span<const Tensor> tangents, std::span<Tensor> results) {
  const OpTimer timer(prepared.call.op.name, " (jvp)");
  PlanKey key(Pass::Jvp);
  key.add(outputs);
  key.add(tangents);
  const auto fill = [&](CallPlan& plan, const OperandArguments& arguments) {
    plan_jvp(prepared, plan, arguments);
  };
  const auto plan = prepared.plan(key, results.size(), fill);
  plan->make_results(request.device, key, results);
  plan->run(request, key, results);
}

}  // namespace halograd::internal
