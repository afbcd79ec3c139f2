#include "cli/check/reference.h"

#include <algorithm>

#include "cli/check/graph_evaluator.h"
#include "cli/check/plain_reference.h"
#include "runtime/call/execute.h"
#include "runtime/plan/frame.h"
#include "runtime/program/composite.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {

using namespace internal;

namespace {

bool is_composite(const BoundCall& call) {
  return !call.output_slots.empty() && call.variant->slots[call.output_slots[0]].value == kNone;
}

size_t position_in_list(const BoundCall& call, size_t parameter, const Binding& entry) {
  return call.op.parameters[parameter].list ? entry.entry() : 0;
}

bool has_elements(const Array& array) { return !array.cells.empty(); }

/// Nothing if the call is to a registered op.
std::optional<Array> run_view(const Trace::Call& call, const ArrayArguments& arguments,
                              const TensorSpec& spec) {
  Array result(spec);
  if (call.kind == Trace::Kind::Full) {
    std::fill(result.cells.begin(), result.cells.end(),
              stored_as(spec.dtype, {arguments[1].numbers[0].real()}));
    return result;
  }
  if (!call.is_view()) return {};
  const Array& source = arguments[0].tensors[0];
  const Sizes own = row_major_strides(source.shape);
  Sizes strides = result.strides;
  int64_t start = 0;
  if (call.kind == Trace::Kind::Permute) {
    for (size_t dim = 0; dim < own.size(); ++dim)
      strides[dim] = own[arguments[1].numbers[dim].integer()];
  } else if (call.kind == Trace::Kind::Expand) {
    strides.assign(result.shape.size() - own.size(), 0);
    for (size_t dim = 0; dim < own.size(); ++dim)
      strides.push_back(source.shape[dim] == 1 ? 0 : own[dim]);
  } else if (call.kind == Trace::Kind::Narrow) {
    strides = own;
    start = own[arguments[1].numbers[0].integer()] * arguments[2].numbers[0].integer();
  }
  const Sizes offsets = offsets_of(result.shape, strides);
  for (size_t at = 0; at < offsets.size(); ++at) {
    const Cell& cell = source.cells[start + offsets[at]];
    result.cells[at] = call.kind == Trace::Kind::Convert ? stored_as(spec.dtype, cell) : cell;
  }
  return result;
}

ArrayArguments arguments_of(const Trace::Call& call, const Arrays& values) {
  return map_tensors<Array>(call.arguments, [&](Value value) { return values[value.id]; });
}

ArraySlots tensors_of(const ArrayArguments& arguments) {
  ArraySlots slots;
  for (const ArgumentOf<Array>& argument : arguments) slots.push_back(argument.tensors);
  return slots;
}

void assign(Arrays& values, const std::vector<Values>& ids, const ArraySlots& slots) {
  for (size_t slot = 0; slot < std::min(ids.size(), slots.size()); ++slot) {
    for (size_t entry = 0; entry < std::min(ids[slot].size(), slots[slot].size()); ++entry) {
      if (ids[slot][entry].id >= 0) values[ids[slot][entry].id] = slots[slot][entry];
    }
  }
}

void assign_one_each(Arrays& values, const std::vector<Values>& ids, const Arrays& arrays) {
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    if (!ids[slot].empty()) values[ids[slot][0].id] = arrays[slot];
  }
}

/// Zeros for each output that exists.
Arrays blank_outputs(const BoundCall& call) {
  Arrays outputs;
  for (const std::optional<TensorSpec>& spec : call.outputs)
    outputs.push_back(spec ? Array(*spec) : Array());
  return outputs;
}

}  // namespace

Arrays Reference::run_call(const Trace& trace, const Trace::Call& call, const Arrays& values) {
  const ArrayArguments arguments = arguments_of(call, values);
  if (!call.results.empty() && call.results[0].id >= 0) {
    if (auto view = run_view(call, arguments, trace.values[call.results[0].id]))
      return {std::move(*view)};
  }
  return forward(find_op(call.op), arguments).outputs;
}

void Reference::run_trace(const Trace& trace, Arrays& values, Arrays& tangents) {
  for (const Trace::Call& call : trace.calls) {
    const Arrays results = run_call(trace, call, values);
    const ArraySlots given = tensors_of(arguments_of(call, tangents));
    const bool moves = std::any_of(given.begin(), given.end(), [](const Arrays& slot) {
      return std::any_of(slot.begin(), slot.end(), has_elements);
    });
    Arrays moved(results.size());
    const auto is_real = [](const Array& array) {
      return array.defined && is_floating(array.dtype);
    };
    if (moves && std::any_of(results.begin(), results.end(), is_real)) {
      moved = call.is_view() ? run_call(trace, call, tangents)
                             : jvp(find_op(call.op), arguments_of(call, values), results, given);
    }
    for (size_t result = 0; result < results.size(); ++result) {
      if (call.results[result].id < 0) continue;
      values[call.results[result].id] = results[result];
      tangents[call.results[result].id] = moved[result];
    }
  }
}

Reference::Results Reference::forward(const LoadedOp& op, const ArrayArguments& arguments) {
  const BoundCall call(op, to_specs(op, arguments));
  const Variant& variant = *call.variant;
  if (uses_plain_halide(call)) return {plain_forward(call, arguments), arguments};
  Results results{blank_outputs(call), arguments};
  if (is_composite(call)) {
    const Trace trace = trace_forward(call);
    Arrays values(trace.values.size());
    Arrays no_tangents(values.size());
    assign(values, trace.inputs, tensors_of(arguments));
    run_trace(trace, values, no_tangents);
    for (size_t output = 0; output < results.outputs.size(); ++output) {
      results.outputs[output] = values[trace.results[output][0].id];
    }
    return results;
  }
  for (const Binding& entry : call.entries) {
    GraphEvaluator evaluator(call, entry, arguments, branches_);
    for (size_t output = 0; output < results.outputs.size(); ++output) {
      if (call.outputs[output])
        evaluator.compute(call.output_slots[output], results.outputs[output]);
    }
    for (const int slot : variant.slots_of(Role::NewState)) {
      const int parameter = variant.slots[variant.slots[slot].origin].parameter;
      Arrays& states = results.arguments[parameter].tensors;
      if (!states.empty())
        evaluator.compute(slot, states[position_in_list(call, parameter, entry)]);
    }
  }
  return results;
}

ArraySlots Reference::composite_vjp(const LoadedOp& op, const ArrayArguments& arguments,
                                    const Arrays& outputs, const Arrays& cotangents) {
  const BoundCall call(op, to_specs(op, arguments));
  std::vector<bool> present;
  for (const Array& cotangent : cotangents) present.push_back(has_elements(cotangent));
  const Trace trace = trace_vjp(call, wanted_gradients(call, {}), present);
  Arrays values(trace.values.size());
  Arrays no_tangents(values.size());
  assign(values, trace.inputs, tensors_of(arguments));
  assign_one_each(values, trace.outputs, outputs);
  assign_one_each(values, trace.grad_outputs, cotangents);
  run_trace(trace, values, no_tangents);
  ArraySlots gradients;
  for (const Values& slot : trace.results) {
    Arrays& arrays = gradients.emplace_back();
    for (const Value value : slot) arrays.push_back(value.id < 0 ? Array() : values[value.id]);
  }
  return gradients;
}

ArraySlots Reference::vjp(const LoadedOp& op, const ArrayArguments& arguments,
                          const Arrays& outputs, const Arrays& cotangents) {
  const BoundCall call(op, to_specs(op, arguments));
  if (op.vjp == Source::Composite) return composite_vjp(op, arguments, outputs, cotangents);
  if (uses_plain_halide(call)) return plain_vjp(call, arguments, cotangents);
  const Variant& variant = *call.variant;
  const SlotFlags wanted = wanted_gradients(call, {});
  ArraySlots gradients(wanted.size());
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    for (size_t entry = 0; entry < wanted[parameter].size(); ++entry) {
      const TensorSpec& spec = call.arguments[parameter].tensors[entry];
      gradients[parameter].push_back(wanted[parameter][entry] ? Array(spec) : Array());
    }
  }
  if (std::none_of(cotangents.begin(), cotangents.end(), has_elements)) return gradients;
  for (const Binding& entry : call.entries) {
    GraphEvaluator evaluator(call, entry, arguments, branches_);
    for (size_t output = 0; output < outputs.size(); ++output) {
      evaluator.feed(call.output_slots[output], outputs[output]);
      evaluator.feed(variant.derived(Role::Cotangent, call.output_slots[output]),
                     cotangents[output]);
    }
    for (const int slot : variant.slots_of(Role::Gradient)) {
      const int parameter = variant.slots[variant.slots[slot].origin].parameter;
      if (gradients[parameter].empty()) continue;
      Array& gradient = gradients[parameter][position_in_list(call, parameter, entry)];
      if (gradient.defined) evaluator.compute(slot, gradient);
    }
  }
  return gradients;
}

Arrays Reference::jvp(const LoadedOp& op, const ArrayArguments& arguments, const Arrays& outputs,
                      const ArraySlots& tangents) {
  const BoundCall call(op, to_specs(op, arguments));
  const Variant& variant = *call.variant;
  if (uses_plain_halide(call)) return plain_jvp(call, arguments, tangents);
  Arrays results = blank_outputs(call);
  for (Array& result : results) {
    if (!is_floating(result.dtype)) result = {};
  }
  if (op.jvp == Source::Composite) {
    const Trace trace = trace_forward(call);
    Arrays values(trace.values.size());
    Arrays moved(values.size());
    assign(values, trace.inputs, tensors_of(arguments));
    assign(moved, trace.inputs, tangents);
    run_trace(trace, values, moved);
    for (size_t output = 0; output < results.size(); ++output) {
      if (!variant.slots[call.output_slots[output]].differentiable) results[output] = {};
      if (!results[output].defined) continue;
      const Array& tangent = moved[trace.results[output][0].id];
      if (tangent.defined) results[output] = tangent;
    }
    return results;
  }
  for (const Binding& entry : call.entries) {
    GraphEvaluator evaluator(call, entry, arguments, branches_);
    for (size_t output = 0; output < outputs.size(); ++output)
      evaluator.feed(call.output_slots[output], outputs[output]);
    Array passed(DType::Bool, {});
    passed.cells[0].value = 1;
    for (const int slot : variant.slots_of(Role::Tangent)) {
      if (variant.slots[slot].type == ValueType::Boolean) continue;
      const auto parameter =
          static_cast<size_t>(variant.slots[variant.slots[slot].origin].parameter);
      if (parameter >= tangents.size() || tangents[parameter].empty()) continue;
      const Array& tangent = tangents[parameter][position_in_list(call, parameter, entry)];
      evaluator.feed(slot, tangent);
      if (tangent.defined) evaluator.feed(variant.derived(Role::Tangent, slot), passed);
    }
    for (size_t output = 0; output < results.size(); ++output) {
      const int slot = variant.derived(Role::OutputTangent, call.output_slots[output]);
      if (slot == kNone) results[output] = {};
      if (results[output].defined) evaluator.compute(slot, results[output]);
    }
  }
  return results;
}

bool Reference::indices_are_in_range(const LoadedOp& op, const ArrayArguments& arguments) {
  const BoundCall call(op, to_specs(op, arguments));
  for (const Binding& entry : call.entries) {
    GraphEvaluator evaluator(call, entry, arguments, branches_);
    for (const IndexCheck& check : call.variant->index_checks) {
      if (check.when != kNone && entry.evaluate(check.when).integer() == 0) continue;
      Array code(DType::I64, {});
      evaluator.compute(check.slot, code);
      if (code.cells[0].value > 0) return false;
    }
  }
  return true;
}

}  // namespace halograd::check
