#include "runtime/program/composite.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/program/block_order.h"
#include "runtime/program/reversal.h"

namespace halograd::internal {
namespace {

const Rule* rule_for(const Variant& variant, int slot) {
  const auto found = std::find_if(variant.rules.begin(), variant.rules.end(),
                                  [&](const Rule& rule) { return rule.slot == slot; });
  return found == variant.rules.end() ? nullptr : &*found;
}

int gradient_slot(const BoundCall& call, size_t parameter) {
  return call.variant->derived(Role::Gradient, slot_of_parameter(*call.variant, parameter));
}

/// Whether the gradient has a rule or a graph. Otherwise it follows from the op's own calls.
bool is_stated(const BoundCall& call, size_t parameter) {
  const int slot = gradient_slot(call, parameter);
  return rule_for(*call.variant, slot) != nullptr || call.variant->slots[slot].value != kNone;
}

/// One entry of a call, inside a trace.
class RuleScope {
 public:
  RuleScope(Tracer& tracer, const BoundCall& call, const Binding& entry,
            const TraceArguments& arguments, const Values& outputs, const Values& cotangents)
      : tracer_(tracer),
        call_(call),
        entry_(entry),
        arguments_(arguments),
        outputs_(outputs),
        cotangents_(cotangents) {}

  /// The slot by the op's own rule, or else by its graph. None if it is zero.
  Value compute(int slot) {
    const Rule* rule = rule_for(*call_.variant, slot);
    if (rule == nullptr) {
      return decompose(
          tracer_, call_, entry_, slot, [this](int from) { return read(from); },
          [this](const std::string& name, Value used) { return call_rule_op(name, used); });
    }
    const ArgumentOf<Value> result = resolve(rule->value, ParameterKind::Tensor);
    if (result.tensors.empty())
      fail(call_.op.name, call_.variant->slots[slot].name, "its rule gives no tensor",
           ErrorKind::Internal);
    return result.tensors[0];
  }

 private:
  Value call_rule_op(const std::string& name, Value used) {
    TraceArguments arguments = arguments_;
    // A rule op's last argument, which may be left out, says where that one is used.
    arguments.resize(call_.op.parameters.size() - (call_.op.is_rule_op ? 1 : 0));
    for (size_t index = 0; index < arguments.size(); ++index) {
      ArgumentOf<Value>& argument = arguments[index];
      if (call_.op.parameters[index].list && !argument.tensors.empty())
        argument = argument.tensors[entry_.entry()];
    }
    if (used.id >= 0) arguments.emplace_back(used);
    return tracer_.call(find_callee(call_.op, name), std::move(arguments))[0];
  }

  /// A composite VJP is given no outputs, so one that a stated gradient reads is computed again.
  const Values& outputs() {
    if (call_.op.vjp != Source::Composite) return outputs_;
    if (recomputed_.empty()) recomputed_ = tracer_.call(call_.op, arguments_);
    return recomputed_;
  }

  Value read(int slot) {
    const Slot& info = call_.variant->slots[slot];
    if (info.parameter != kNone) {
      if (entry_.input(info) == nullptr) return {};
      return arguments_[info.parameter]
          .tensors[call_.op.parameters[info.parameter].list ? entry_.entry() : 0];
    }
    const int origin = info.role == Role::Output ? slot : info.origin;
    const auto output = std::find(call_.output_slots.begin(), call_.output_slots.end(), origin) -
                        call_.output_slots.begin();
    const Value whole = (info.role == Role::Output ? outputs() : cotangents_).at(output);
    if (whole.id < 0 || info.joined_along == kNone) return whole;
    return tracer_.narrow(whole, entry_.joined_dim(info), call_.joined_offset(info, entry_),
                          entry_.extents(info.joined_along)[0]);
  }

  /// Whether all the cotangents that the value depends on are missing; empty if there are none. A
  /// rule is linear in them, and its other operands may then have been passed without values.
  std::optional<bool> vanishes(const RuleValue& value) {
    if (value.kind == RuleValue::Kind::Slot) {
      if (call_.variant->slots[value.index].role != Role::Cotangent) return {};
      return read(value.index).id < 0;
    }
    if (value.kind != RuleValue::Kind::Result) return {};
    std::optional<bool> all;
    for (const RuleValue& arg : call_.variant->calls[value.index].args) {
      if (const std::optional<bool> own = vanishes(arg)) all = all.value_or(true) && *own;
    }
    return all;
  }

  Values zeros(const BoundCall& call) {
    Values results;
    for (const std::optional<TensorSpec>& spec : call.outputs) {
      results.push_back(spec ? tracer_.full(*spec, 0.0) : Value{});
    }
    return results;
  }

  Value result_of(int index, int output) {
    if (!results_.contains(index)) {
      const RuleCall& rule_call = call_.variant->calls[index];
      const LoadedOp& op = find_callee(call_.op, rule_call.op);
      TraceArguments arguments;
      for (size_t i = 0; i < rule_call.args.size(); ++i) {
        arguments.push_back(resolve(rule_call.args[i], i < op.parameters.size()
                                                           ? op.parameters[i].kind
                                                           : ParameterKind::Real));
      }
      results_[index] = vanishes({.kind = RuleValue::Kind::Result, .index = index}).value_or(false)
                            ? zeros(BoundCall(op, tracer_.specs(arguments)))
                            : tracer_.call(op, std::move(arguments));
    }
    return results_[index].at(output);
  }

  Value tensor_of(const RuleValue& value) {
    if (value.kind == RuleValue::Kind::Result) return result_of(value.index, value.output);
    if (value.kind == RuleValue::Kind::Numbers)
      return tracer_.full({call_.dtype}, entry_.evaluate(value.numbers.at(0)));
    const Value found = read(value.index);
    const Slot& slot = call_.variant->slots[value.index];
    if (found.id >= 0 || slot.role != Role::Cotangent) return found;
    return tracer_.full({call_.dtype_of(slot, entry_), entry_.shape(slot)}, 0.0);
  }

  ArgumentOf<Value> resolve(const RuleValue& value, ParameterKind wanted) {
    if (value.kind == RuleValue::Kind::None) return {};
    if (value.kind == RuleValue::Kind::Parameter) {
      const ArgumentOf<TensorSpec>& own = call_.arguments[value.index];
      return own.given ? own.numbers : ArgumentOf<Value>();
    }
    if (value.kind == RuleValue::Kind::Numbers && wanted != ParameterKind::Tensor) {
      std::vector<Sym> numbers;
      numbers.reserve(value.numbers.size());
      for (const NodeId id : value.numbers) numbers.push_back(entry_.evaluate(id));
      if (value.length != kNone) numbers.resize(entry_.evaluate(value.length).integer());
      return numbers;
    }
    const Value tensor = tensor_of(value);
    if (tensor.id < 0) return {};
    if (value.kind == RuleValue::Kind::Slot) {
      const Slot& slot = call_.variant->slots[value.index];
      if (slot.parameter != kNone && call_.is_number(slot)) return arguments_[slot.parameter];
    }
    Sizes dims(tracer_.spec(tensor).shape.size());
    std::iota(dims.begin(), dims.end(), 0);
    if (value.transposed && dims.size() > 1) std::iter_swap(dims.end() - 1, dims.end() - 2);
    return tracer_.permute(tensor, dims);
  }

  Tracer& tracer_;
  const BoundCall& call_;
  const Binding& entry_;
  const TraceArguments& arguments_;
  const Values& outputs_;
  const Values& cotangents_;
  Values recomputed_;
  std::map<int, Values> results_;
};

Values append_forward(Tracer& tracer, const BoundCall& call, const TraceArguments& arguments) {
  const Values none;
  RuleScope scope(tracer, call, call.entries[0], arguments, none, none);
  Values results;
  for (const int slot : call.output_slots) {
    const std::optional<TensorSpec>& declared = call.outputs[results.size()];
    Value& result = results.emplace_back();
    if (!declared) continue;
    result = scope.compute(slot);
    if (rule_for(*call.variant, slot) == nullptr) {
      result =
          result.id < 0 ? tracer.full(*declared, 0.0) : tracer.convert(result, declared->dtype);
    }
    const TensorSpec found = tracer.spec(result);
    const auto constant = [](const Sym& extent) { return extent.is_constant(); };
    if (found == *declared || !std::all_of(found.shape.begin(), found.shape.end(), constant))
      continue;
    fail(call.op.name, call.variant->slots[slot].name,
         "is declared as " + declared->text() + ", but its rule gives " + found.text(),
         ErrorKind::Internal);
  }
  return results;
}

/// A gradient that is missing from the result is zero.
std::vector<Values> append_vjp(Tracer& tracer, const BoundCall& call,
                               const TraceArguments& arguments, const Values& outputs,
                               const Values& cotangents, const SlotFlags& wanted) {
  std::vector<Values> gradients(wanted.size());
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    if (std::count(wanted[parameter].begin(), wanted[parameter].end(), true) != 0)
      gradients[parameter].resize(wanted[parameter].size());
  }
  if (std::all_of(cotangents.begin(), cotangents.end(), [](Value value) { return value.id < 0; }))
    return gradients;
  if (!has_composite_vjp(call, wanted)) {
    fail(call.op.name, "its VJP", "needs a composite_gradient() to be stated in other ops",
         ErrorKind::Unsupported);
  }

  // One value may be passed for two parameters, whose gradients must stay apart.
  TraceArguments own = arguments;
  Values sources;
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    if (gradients[parameter].empty()) continue;
    if (is_stated(call, parameter)) {
      for (Value& value : own[parameter].tensors) {
        if (call.op.vjp == Source::Composite) value = tracer.alias(value);
      }
    } else {
      for (size_t entry = 0; entry < wanted[parameter].size(); ++entry) {
        if (wanted[parameter][entry]) sources.push_back(arguments[parameter].tensors[entry]);
      }
    }
  }
  Reversal reversal(tracer, tracer.trace.calls.size(), sources, inlined_vjp);
  if (!sources.empty()) reversal.run(append_forward(tracer, call, own), cotangents);
  for (const Binding& entry : call.entries) {
    RuleScope scope(tracer, call, entry, arguments, outputs, cotangents);
    for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
      const size_t index = call.op.parameters[parameter].list ? entry.entry() : 0;
      if (gradients[parameter].empty() || !wanted[parameter][index]) continue;
      const Value input = arguments[parameter].tensors[index];
      const Value full = is_stated(call, parameter) ? scope.compute(gradient_slot(call, parameter))
                                                    : reversal.take(input);
      if (full.id >= 0) gradients[parameter][index] = tracer.sum_to(full, tracer.spec(input));
    }
  }
  return gradients;
}

TraceArguments declare_arguments(Tracer& tracer, const BoundCall& call) {
  TraceArguments arguments = map_tensors<Value>(
      call.arguments, [&](const TensorSpec& spec) { return tracer.input(spec); });
  for (const ArgumentOf<Value>& argument : arguments)
    tracer.trace.inputs.push_back(argument.tensors);
  return arguments;
}

}  // namespace

std::vector<Values> inlined_vjp(Tracer& tracer, const Trace::Call& call, const Values& cotangents,
                                const SlotFlags& wanted) {
  const BoundCall bound(find_op(call.op), tracer.specs(call.arguments));
  return append_vjp(tracer, bound, call.arguments, call.results, cotangents, wanted);
}

bool has_composite_vjp(const BoundCall& call, const SlotFlags& wanted) {
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    if (std::count(wanted[parameter].begin(), wanted[parameter].end(), true) == 0) continue;
    const int slot = gradient_slot(call, parameter);
    if (rule_for(*call.variant, slot) == nullptr && is_stated(call, parameter) &&
        !can_decompose(*call.variant, call.variant->slots[slot].differentiable_value()))
      return false;
  }
  return true;
}

Trace trace_forward(const BoundCall& call) {
  Tracer tracer;
  for (const Value result : append_forward(tracer, call, declare_arguments(tracer, call)))
    tracer.trace.results.push_back({result});
  return in_block_order(std::move(tracer));
}

Trace trace_vjp(const BoundCall& call, const SlotFlags& wanted,
                const std::vector<bool>& has_cotangent) {
  return in_block_order(vjp_program(call, wanted, has_cotangent));
}

Tracer vjp_program(const BoundCall& call, const SlotFlags& wanted,
                   const std::vector<bool>& has_cotangent) {
  Tracer tracer;
  const TraceArguments arguments = declare_arguments(tracer, call);
  Values outputs(call.outputs.size());
  Values cotangents(call.outputs.size());
  tracer.trace.outputs.resize(outputs.size());
  tracer.trace.grad_outputs.resize(outputs.size());
  for (size_t output = 0; output < outputs.size(); ++output) {
    const std::optional<TensorSpec>& spec = call.outputs[output];
    if (!spec) continue;
    tracer.trace.outputs[output] = {outputs[output] = tracer.input(*spec)};
    if (!has_cotangent[output] || !call.variant->slots[call.output_slots[output]].differentiable)
      continue;
    tracer.trace.grad_outputs[output] = {cotangents[output] = tracer.input(*spec)};
  }
  std::vector<Values> gradients = append_vjp(tracer, call, arguments, outputs, cotangents, wanted);
  for (size_t parameter = 0; parameter < gradients.size(); ++parameter) {
    for (size_t entry = 0; entry < gradients[parameter].size(); ++entry) {
      if (!wanted[parameter][entry] || gradients[parameter][entry].id >= 0) continue;
      gradients[parameter][entry] = tracer.full(call.arguments[parameter].tensors[entry], 0.0);
    }
  }
  tracer.trace.results = std::move(gradients);
  return tracer;
}

}  // namespace halograd::internal
