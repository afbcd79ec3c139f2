#include "runtime/api/calls.h"

#include "halograd/autograd.h"
#include "runtime/base/errors.h"
#include "runtime/call/deliveries.h"
#include "runtime/call/execute.h"
#include "runtime/call/residuals.h"
#include "runtime/program/composite.h"
#include "runtime/tape/tape.h"

namespace halograd::internal {
namespace {

std::shared_ptr<const Trace> forward_trace(PreparedCall& prepared) {
  return prepared.remembered(registry_version(), [&] { return trace_forward(prepared.call); });
}

void run_composite(PreparedCall& prepared, const Request& request, std::span<Tensor> outputs) {
  const UseDevice device(request.device);
  const Slots results = forward_trace(prepared)->run(input_slots(request), {}, {});
  for (size_t output = 0; output < outputs.size(); ++output) outputs[output] = results[output][0];
}

/// A parameter may be updated between steps, but what was computed from one may not.
void refuse_tracked_states(const PreparedCall& prepared, const Request& request) {
  for (size_t index = 0; index < request.tensors.size(); ++index) {
    const PreparedCall::Place& place = prepared.places[index];
    const std::shared_ptr<TapeNode>& node = request.tensors[index]->body().node;
    if (!place.written || node == nullptr || node->inputs.empty()) continue;
    fail(request.op.name, prepared.call.variant->slots[place.slot].name,
         "is written, but the tape follows it", ErrorKind::Unsupported);
  }
}

/// Integers and bools have no tangents, whatever they are computed from.
bool gives_only_integers(const PreparedCall& prepared) {
  const auto is_real = [](const auto& output) { return output && is_floating(output->dtype); };
  return !prepared.writes_states && std::ranges::none_of(prepared.call.outputs, is_real);
}

FewTensors checked_tangents(const PreparedCall& prepared, const Request& request,
                            const Slots& tangents) {
  const LoadedOp& op = request.op;
  if (tangents.size() > op.parameters.size())
    fail(op.name, "tangents", "has more slots than the op has arguments");
  FewTensors flat(request.tensors.size());
  size_t first = 0;
  for (size_t parameter = 0; parameter < tangents.size(); ++parameter) {
    const std::string& name = op.parameters[parameter].name;
    const size_t count = request.shares[parameter].tensors;
    for (size_t entry = 0; entry < tangents[parameter].size(); ++entry) {
      const Tensor& tangent = tangents[parameter][entry];
      if (!tangent.defined()) continue;
      if (entry >= count ||
          !(prepared.places[first + entry].differentiable || gives_only_integers(prepared))) {
        fail(op.name, name, "has a tangent, but the op has no derivative with respect to it",
             ErrorKind::Unsupported);
      }
      const Tensor& input = *request.tensors[first + entry];
      if (tangent.dtype() != input.dtype() || tangent.shape() != input.shape()) {
        fail(op.name, name,
             "its tangent must be " + spec_of(input).text() + ", not " + spec_of(tangent).text());
      }
      const bool is_number =
          tangent.rank() == 0 && tangent.device() == Device() && has_values(tangent);
      if (!is_number && !can_serve_on(tangent, request.device))
        refuse_device(op.name, "d_" + name, tangent, "the call", request.device);
      flat[first + entry] = is_number ? tangent.to(request.device) : tangent;
    }
    first += count;
  }
  return flat;
}

}  // namespace

void call_op(const Request& request, std::span<Tensor> outputs) {
  const std::shared_ptr<PreparedCall> prepared = prepare(request);
  if (prepared->call.is_composite()) return run_composite(*prepared, request, outputs);
  const bool tracked = request.requires_grad() && is_recording();
  if (!tracked) return forward(*prepared, request, outputs, nullptr, {});
  refuse_tracked_states(*prepared, request);
  forward(*prepared, request, outputs, record_op,
          new_residuals(*prepared, request.device, tracked_inputs(*prepared, request)));
}

Tensors call_op_for_vjp(const Request& request, std::span<Tensor> outputs) {
  const std::shared_ptr<PreparedCall> prepared = prepare(request);
  if (prepared->call.is_composite() || !prepared->has_derivative) {
    call_op(request, outputs);
    return {};
  }
  Tensors residuals = new_residuals(*prepared, request.device, wanted_flags(*prepared, {}));
  forward(*prepared, request, outputs, nullptr, residuals);
  return residuals;
}

void call_op_into(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                  std::span<const Tensor> residuals) {
  const BoundCall& call = prepared.call;
  if (outputs.size() != call.outputs.size()) {
    fail(call.op.name, "outputs",
         "needs " + std::to_string(call.outputs.size()) + " entries, not " +
             std::to_string(outputs.size()));
  }
  if ((request.requires_grad() && is_recording()) || is_tracked(outputs)) {
    fail(call.op.name, "outputs",
         "the tape cannot follow a call into given tensors; use NoGrad or detach()",
         ErrorKind::Unsupported);
  }
  if (!call.is_composite()) return forward_into(prepared, request, outputs, residuals);

  check_per_output(call, request.device, outputs, "");
  Deliveries deliveries(call.op.name);
  FewTensors results(outputs.size());
  run_composite(prepared, request, results);
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!outputs[output].defined()) continue;
    deliveries.add(call.variant->slots[call.output_slots[output]].name, outputs[output],
                   results[output]);
  }
  deliveries.write();
}

Flags wanted_flags(const PreparedCall& prepared, const SlotFlags& stop_gradients) {
  const BoundCall& call = prepared.call;
  if (!prepared.has_derivative) require_derivative(call);
  if (stop_gradients.size() > call.arguments.size()) {
    fail(call.op.name, "stop_gradients", "has more slots than the op has arguments");
  }
  Flags wanted;
  for (const PreparedCall::Place& place : prepared.places) {
    wanted.push_back(place.differentiable && !is_set(stop_gradients, place.parameter, place.entry));
  }
  return wanted;
}

void call_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              std::span<const Tensor> cotangents, std::span<const bool> wanted,
              std::span<Tensor> gradients, std::span<const Tensor> residuals) {
  const BoundCall& call = prepared.call;
  check_per_output(call, request.device, cotangents, "grad_");
  for (size_t output = 0; output < cotangents.size(); ++output) {
    const Slot& slot = call.variant->slots[call.output_slots[output]];
    if (cotangents[output].defined() && !slot.differentiable) {
      fail(call.op.name, "grad_" + slot.name, "is given, but that output has no derivative",
           ErrorKind::Unsupported);
    }
  }
  check_per_output(call, request.device, outputs, "");
  check_residuals(prepared, request.device, residuals);
  run_vjp(prepared, request, outputs, cotangents, wanted, gradients, residuals);
}

void call_jvp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
              const Slots& tangents, std::span<Tensor> results) {
  const BoundCall& call = prepared.call;
  const bool has_tangents = !gives_only_integers(prepared);
  if (has_tangents && !prepared.has_derivative) require_derivative(call);
  if (has_tangents && call.op.jvp == Source::None && call.op.vjp != Source::None) {
    fail(call.op.name, "its JVP", "cannot be derived, and only its gradient is stated",
         ErrorKind::Unsupported);
  }
  const FewTensors flat = checked_tangents(prepared, request, tangents);
  check_per_output(call, request.device, outputs, "");
  if (!has_tangents) return;
  if (call.op.jvp == Source::Composite) {
    const NoGrad paused;
    Slots moved(tangents.size());
    for (size_t index = 0; index < flat.size(); ++index) {
      const size_t parameter = prepared.places[index].parameter;
      if (parameter < moved.size()) moved[parameter].push_back(flat[index]);
    }
    std::ranges::move(run_with_tangents(trace_forward(call), input_slots(request), moved),
                      results.begin());
  } else {
    kernel_jvp(prepared, request, outputs, flat, results);
  }
  for (size_t output = 0; output < results.size(); ++output) {
    if (!call.variant->slots[call.output_slots[output]].differentiable) results[output] = {};
  }
  if ((request.requires_grad() && is_recording()) || is_tracked(outputs) || is_tracked(flat)) {
    record_refusal(call.op.name, tensors_of(request, {outputs, flat}), results,
                   "the tape cannot differentiate jvp(); use grad() twice");
  }
}

}  // namespace halograd::internal
