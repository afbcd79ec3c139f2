#include "halograd/op.h"

#include <algorithm>

#include "halograd/runtime.h"
#include "runtime/api/calls.h"
#include "runtime/api/text.h"
#include "runtime/base/errors.h"
#include "runtime/base/memory.h"
#include "runtime/call/execute.h"
#include "runtime/device/devices.h"
#include "runtime/program/composite.h"

namespace halograd {
namespace {

using internal::BoundCall;
using internal::fail;
using internal::FewTensors;
using internal::Request;
using internal::Role;
using internal::Source;

/// One tensor for each output. `prefix` is for their names.
FewTensors flattened(const Op& op, const Slots& slots, const std::string& prefix) {
  const size_t count = op.loaded().output_count;
  if (slots.size() > count) {
    fail(op.name(), prefix + "outputs",
         "has " + std::to_string(slots.size()) + " slots, but the op has " + std::to_string(count) +
             " outputs");
  }
  FewTensors tensors(count);
  for (size_t output = 0; output < slots.size(); ++output) {
    if (slots[output].size() > 1)
      fail(op.name(), prefix + op.output_names()[output], "must be one tensor, not a list");
    if (!slots[output].empty()) tensors[output] = slots[output][0];
  }
  return tensors;
}

}  // namespace

Op Op::find(std::string_view name) { return Op(internal::find_op(name)); }

std::vector<Op> Op::all() {
  const std::vector<const internal::LoadedOp*> all = internal::all_ops();
  std::vector<Op> ops;
  ops.reserve(all.size());
  for (const internal::LoadedOp* loaded : all) ops.emplace_back(*loaded);
  return ops;
}

const std::string& Op::name() const { return loaded_->name; }
std::string Op::signature() const { return internal::signature(*loaded_); }
bool Op::is_differentiable() const { return loaded_->vjp != Source::None; }

std::vector<std::string> Op::argument_names() const {
  std::vector<std::string> names;
  names.reserve(loaded_->parameters.size());
  for (const internal::Parameter& parameter : loaded_->parameters) names.push_back(parameter.name);
  return names;
}

std::vector<std::string> Op::output_names() const {
  const internal::Variant& variant = loaded_->variants[0];
  std::vector<std::string> names;
  for (const int slot : variant.slots_of(Role::Output)) names.push_back(variant.slots[slot].name);
  return names;
}

std::vector<DType> Op::dtypes() const {
  std::vector<DType> taken;
  std::copy_if(kAllDTypes.begin(), kAllDTypes.end(), std::back_inserter(taken),
               [&](DType dtype) { return internal::takes_dtype(*loaded_, dtype); });
  return taken;
}

Tensors Op::operator()(const Arguments& arguments) const {
  Tensors outputs(loaded_->output_count);
  internal::call_op(Request(*loaded_, arguments), outputs);
  return outputs;
}

void Op::call(std::initializer_list<internal::ArgumentView> arguments, Tensor* outputs,
              size_t output_count) const {
  if (output_count != loaded_->output_count)
    fail(name(), "outputs", "are not those of the header that the caller was built with");
  internal::call_op(Request(*loaded_, std::span(arguments)), {outputs, output_count});
}

void Op::call_into(const Arguments& arguments, const Tensors& outputs) const {
  const Request request(*loaded_, arguments, outputs);
  internal::call_op_into(*internal::prepare(request), request, outputs);
}

Slots Op::vjp(const Arguments& arguments, const Slots& outputs, const Slots& grad_outputs,
              const SlotFlags& stop_gradients) const {
  return internal::vjp_with_residuals(*this, arguments, outputs, grad_outputs, stop_gradients, {});
}

Slots internal::vjp_with_residuals(const Op& op, const Arguments& arguments, const Slots& outputs,
                                   const Slots& grad_outputs, const SlotFlags& stop_gradients,
                                   std::span<const Tensor> residuals) {
  const Request request(op.loaded(), arguments);
  const auto prepared = internal::prepare(request);
  const internal::Flags wanted = internal::wanted_flags(*prepared, stop_gradients);
  FewTensors gradients(wanted.size());
  internal::call_vjp(*prepared, request, flattened(op, outputs, ""),
                     flattened(op, grad_outputs, "grad_"), wanted, gradients, residuals);
  Slots slots(request.shares.size());
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (!wanted[index]) continue;
    const internal::PreparedCall::Place& place = prepared->places[index];
    slots[place.parameter].resize(request.shares[place.parameter].tensors);
    slots[place.parameter][place.entry] = std::move(gradients[index]);
  }
  return slots;
}

Slots Op::jvp(const Arguments& arguments, const Slots& outputs, const Slots& tangents) const {
  const Request request(*loaded_, arguments);
  FewTensors results(loaded_->output_count);
  internal::call_jvp(*internal::prepare(request), request, flattened(*this, outputs, ""), tangents,
                     results);
  Slots slots;
  for (const Tensor& tensor : results)
    slots.push_back(tensor.defined() ? Tensors{tensor} : Tensors{});
  return slots;
}

std::vector<std::string> Op::saved_for_vjp(const Arguments& arguments,
                                           const SlotFlags& stop_gradients) const {
  const auto prepared = internal::prepare(Request(*loaded_, arguments));
  const BoundCall& bound = prepared->call;
  std::vector<std::string> names;
  for (const int slot :
       internal::saved_slots(bound, internal::wanted_gradients(bound, stop_gradients))) {
    names.push_back(bound.variant->slots[slot].name);
  }
  return names;
}

Inference Op::infer(const SpecArguments& arguments) const {
  return internal::infer(*loaded_, arguments);
}

Trace Op::trace_vjp(const SpecArguments& arguments, const SlotFlags& stop_gradients) const {
  const BoundCall bound(*loaded_, arguments);
  try {
    return internal::trace_vjp(bound, internal::wanted_gradients(bound, stop_gradients),
                               std::vector<bool>(bound.outputs.size(), true));
  } catch (const std::overflow_error&) {
    internal::refuse_overflow(*loaded_);
  }
}

void release_cached_memory() {
  internal::forget_prepared_calls();
  internal::release_cached_buffers();
  internal::release_cached_device_memory();
}

}  // namespace halograd
