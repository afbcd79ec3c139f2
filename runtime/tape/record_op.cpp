// Puts a call on the tape, with only the tensors that its VJP reads.
#include <algorithm>
#include <cmath>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/call/shorthands.h"
#include "runtime/program/block_order.h"
#include "runtime/program/composite.h"
#include "runtime/tape/streamed_vjp.h"
#include "runtime/tape/tape.h"

namespace halograd::internal {
namespace {

class SavedCall {
 public:
  SavedCall(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
            std::span<const Tensor> residuals)
      : request_(request, {}), residuals_(residuals.begin(), residuals.end()) {
    const Flags saved = saved_tensors(prepared, tracked_inputs(prepared, request));
    const auto keep = [&](const Tensor& tensor, int slot) {
      if (!saved[tensors_.size()] && tensor.defined()) {
        tensors_.push_back(shape_only(tensor));
        return;
      }
      if (tensor.defined() && slot != kNone) {
        guards_.push_back({&prepared.call.variant->slots[slot].name, tensors_.size(),
                           tensor.body().storage().version});
      }
      tensors_.push_back(tensor);
    };
    for (size_t index = 0; index < request.tensors.size(); ++index)
      keep(*request.tensors[index], prepared.places[index].slot);
    for (size_t output = 0; output < outputs.size(); ++output)
      keep(outputs[output], prepared.call.output_slots[output]);
  }

  void operator()(const std::shared_ptr<TapeNode>& self, std::span<const Tensor> grads,
                  std::span<const bool> wanted, std::span<Tensor> gradients) const {
    const LoadedOp& op = request_.op;
    for (const Guard& guard : guards_) {
      if (tensors_[guard.tensor].body().storage().version == guard.version) continue;
      fail(op.name, *guard.name, "was changed in place after the op saved it for its gradient");
    }
    const Request request(request_, std::span(tensors_).first(wanted.size()));
    const std::shared_ptr<PreparedCall> prepared = prepare(request);
    for (size_t index = 0; index < wanted.size(); ++index) {
      const PreparedCall::Place& place = prepared->places[index];
      if (!wanted[index] || place.differentiable) continue;
      fail(op.name, op.parameters[place.parameter].name,
           "the op has no derivative with respect to it", ErrorKind::Unsupported);
    }
    const std::span<const Tensor> outputs = std::span(tensors_).subspan(wanted.size());
    if (!is_recording())
      return run_vjp(*prepared, request, outputs, grads, wanted, gradients, residuals_,
                     /*prefers_views=*/true);
    FewTensors followed;
    followed.append(outputs);
    attach_outputs(prepared->call, self, followed);
    run_vjp(*prepared, request, followed, grads, wanted, gradients, residuals_);
  }

  static void attach_outputs(const BoundCall& call, const std::shared_ptr<TapeNode>& node,
                             std::span<Tensor> outputs) {
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (outputs[output].defined() &&
          call.variant->slots[call.output_slots[output]].differentiable)
        outputs[output] = attached(outputs[output], node, static_cast<int>(output));
    }
  }

 private:
  struct Guard {
    const std::string* name;
    size_t tensor;
    uint64_t version;
  };

  Request request_;     ///< Without its tensors.
  FewTensors tensors_;  ///< Those, and then the outputs.
  Tensors residuals_;
  InlineVector<Guard, 6> guards_;
};

/// A composite rule may pass on a tensor that was not saved, for its shape. Should it use the
/// values after all, NaN shows that.
Tensor stand_in(const TensorSpec& spec, Device device) {
  const Tensor value = Tensor::full({}, is_floating(spec.dtype) ? NAN : 0, spec.dtype, device);
  return view_of(value, to_sizes(spec.shape), Sizes(spec.shape.size(), 0));
}

Tensor with_values(const Tensor& tensor, Device device) {
  return !tensor.defined() || tensor.raw_data() != nullptr ? tensor
                                                           : stand_in(spec_of(tensor), device);
}

void require_saved_values(PreparedCall& prepared, const Request& request,
                          std::span<const Tensor> outputs, std::span<const bool> wanted) {
  const BoundCall& call = prepared.call;
  const Flags saved = saved_tensors(prepared, wanted);
  const auto require = [&](const Tensor& tensor, int slot) {
    if (slot != kNone && !(tensor.defined() && has_values(tensor)))
      fail(call.op.name, call.variant->slots[slot].name, "the VJP needs its values");
  };
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (saved[index]) require(*request.tensors[index], prepared.places[index].slot);
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (saved[wanted.size() + output]) require(outputs[output], call.output_slots[output]);
  }
}

VjpOperands operands_of(const PreparedCall& prepared, const Request& request,
                        std::span<const Tensor> outputs, std::span<const Tensor> cotangents) {
  VjpOperands operands{input_slots(request), {}, {}};
  for (Tensors& slot : operands.inputs) {
    for (Tensor& tensor : slot) tensor = with_values(tensor, request.device);
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    const std::optional<TensorSpec>& spec = prepared.call.outputs[output];
    operands.outputs.push_back({spec && !outputs[output].defined()
                                    ? stand_in(*spec, request.device)
                                    : with_values(outputs[output], request.device)});
    operands.cotangents.push_back({cotangents[output]});
  }
  return operands;
}

void composite_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
                   std::span<const Tensor> cotangents, std::span<const bool> wanted,
                   std::span<Tensor> gradients, std::span<const Tensor> residuals) {
  const BoundCall& call = prepared.call;
  const VjpOperands operands = operands_of(prepared, request, outputs, cotangents);
  std::vector<bool> present;
  for (const Tensor& cotangent : cotangents)
    present.push_back(cotangent.defined() && cotangent.numel() > 0);
  Tracer program = vjp_program(call, by_slot(prepared, wanted), present);
  Values ids(wanted.size());
  for (size_t index = 0; index < wanted.size(); ++index) {
    const PreparedCall::Place& place = prepared.places[index];
    if (wanted[index]) ids[index] = program.trace.results[place.parameter][place.entry];
  }
  if (program.has_blocks() && call.op.vjp != Source::Composite && !composite_vjps_forced()) {
    kernel_vjp(prepared, request, outputs, cotangents, wanted, gradients, residuals, false);
    return record_streamed_vjp(call.op.name, std::move(program), operands, ids, gradients);
  }
  program.trace.results = {ids};
  std::ranges::move(in_block_order(std::move(program))
                        .run(operands.inputs, operands.outputs, operands.cotangents)[0],
                    gradients.begin());
}

}  // namespace

Tensors tensors_of(const Request& request, std::initializer_list<std::span<const Tensor>> more) {
  Tensors tensors;
  for (const Tensor* tensor : request.tensors) tensors.push_back(*tensor);
  for (const std::span<const Tensor> some : more)
    tensors.insert(tensors.end(), some.begin(), some.end());
  return tensors;
}

Slots input_slots(const Request& request) {
  Slots slots;
  for (Argument& argument : request.arguments()) {
    if (argument.tensors.empty() && argument.numbers.size() == 1 &&
        takes_number(request.op, slots.size())) {
      argument.tensors = {tensor_of(argument.numbers[0]).to(request.device)};
    }
    slots.push_back(std::move(argument.tensors));
  }
  return slots;
}

void run_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
             std::span<const Tensor> cotangents, std::span<const bool> wanted,
             std::span<Tensor> gradients, std::span<const Tensor> residuals, bool prefers_views) {
  const BoundCall& call = prepared.call;
  require_saved_values(prepared, request, outputs, wanted);
  const bool recorded =
      is_recording() && (request.requires_grad() || is_tracked(outputs) || is_tracked(cotangents));
  if (call.op.vjp == Source::Composite || ((recorded || composite_vjps_forced()) &&
                                           has_composite_vjp(call, by_slot(prepared, wanted)))) {
    return composite_vjp(prepared, request, outputs, cotangents, wanted, gradients, residuals);
  }
  kernel_vjp(prepared, request, outputs, cotangents, wanted, gradients, residuals, prefers_views);
  if (!recorded) return;
  record_refusal(call.op.name, tensors_of(request, {outputs, cotangents}), gradients,
                 "it has no second derivative, for want of a composite VJP");
}

Flags tracked_inputs(const PreparedCall& prepared, const Request& request) {
  Flags wanted;
  for (size_t index = 0; index < request.tensors.size(); ++index)
    wanted.push_back(prepared.places[index].differentiable &&
                     request.tensors[index]->requires_grad());
  return wanted;
}

void record_op(PreparedCall& prepared, const Request& request, std::span<Tensor> outputs,
               std::span<const Tensor> residuals) {
  const BoundCall& call = prepared.call;
  if (outputs.empty()) return;
  if (!prepared.has_derivative) {
    return record_refusal(call.op.name, tensors_of(request), outputs, "it has no derivative");
  }
  const auto node =
      make_node(call.op.name, outputs.size(), SavedCall(prepared, request, outputs, residuals));
  for (const Tensor* input : request.tensors) node->add_input(*input);
  node->holds_tensors = true;
  SavedCall::attach_outputs(call, node, outputs);
}

}  // namespace halograd::internal
