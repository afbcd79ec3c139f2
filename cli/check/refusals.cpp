// What an op must refuse.
#include <algorithm>

#include "cli/check/bad_calls.h"
#include "cli/check/expect.h"
#include "cli/check/placement.h"
#include "cli/check/properties.h"
#include "halograd/autograd.h"

namespace halograd::check {
namespace {

void expect_refusal(const Op& op, const std::string& what, const std::function<void()>& action) {
  const Error error = expect_error(what, action);
  const std::string message = error.what();
  std::vector<std::string> names = op.argument_names();
  for (const std::string& output : op.output_names()) {
    names.insert(names.end(), {output, "grad_" + output});
  }
  const bool is_named = std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    const std::string start = op.name() + ": " + name;
    return message.starts_with(start + ":") || message.starts_with(start + "[");
  });
  if (!is_named || error.kind() == ErrorKind::Internal) {
    throw Failure(what +
                  " gives an error that does not start with the op and an argument: " + message);
  }
}

void expect_unsupported(const std::string& what, const std::function<void()>& action) {
  const Error error = expect_error(what, action);
  if (error.kind() != ErrorKind::Unsupported)
    throw Failure(what + " gives another error than Unsupported: " + error.what());
}

/// The call must fail, and write neither outputs nor states.
void expect_no_effect(const Sample& sample, const std::string& what, const ArrayArguments& bad,
                      const Arrays& layouts) {
  std::vector<GuardedTensor> guarded;
  Tensors outputs;
  for (const Array& layout : layouts)
    outputs.push_back(layout.defined ? guarded.emplace_back(layout, 0).tensor() : Tensor());
  const Arguments arguments = to_tensors(bad);
  expect_refusal(sample.op, what, [&] { sample.op.call_into(arguments, outputs); });
  expect_arguments(sample.op, arguments, bad);
  for (const GuardedTensor& output : guarded) {
    if (!output.is_untouched()) throw Failure(what + " is refused, but writes an output");
  }
}

/// The next synchronize() must fail, and the call may write its outputs but nothing beside them.
void expect_report(const Sample& sample, const std::string& what, const ArrayArguments& bad,
                   const Arrays& layouts) {
  std::vector<GuardedTensor> guarded;
  Tensors outputs;
  for (const Array& layout : layouts) {
    outputs.push_back(layout.defined ? guarded.emplace_back(layout, kGuardElements).tensor()
                                     : Tensor());
  }
  sample.op.call_into(to_tensors(bad), outputs);
  expect_refusal(sample.op, what, [] { synchronize(checked_device()); });
  for (const GuardedTensor& output : guarded) {
    if (!output.erase_and_check_guards()) throw Failure(what + " writes outside an output");
  }
}

/// A sample's real results, beside which calls with one fault are tried.
class Refusals {
 public:
  explicit Refusals(Sample& sample)
      : sample_(sample),
        op_(sample.op),
        outputs_(op_(to_tensors(sample.arguments))),
        cotangents_(sample.is_differentiable() ? sample.draw_cotangents() : Arrays()) {}

  void try_forward(const BadCall& call) const {
    const std::string what = "a call with " + call.fault;
    if (call.is_reported_later)
      return expect_report(sample_, what, call.arguments, to_arrays(outputs_));
    expect_refusal(op_, what, [&] { op_(to_tensors(call.arguments)); });
    expect_no_effect(sample_, what, call.arguments, to_arrays(outputs_));
  }

  [[nodiscard]] bool has_derivatives() const { return !flattened({cotangents_}).empty(); }

  void try_vjp(const BadCall& call) const {
    expect_refusal(op_, "the VJP with " + call.fault, [&] {
      (void)op_.vjp(to_tensors(call.arguments), as_slots(outputs_),
                    as_slots(to_tensors(cotangents_)));
      if (call.is_reported_later) synchronize(checked_device());
    });
  }

  void try_jvp(const BadCall& call) const {
    expect_refusal(op_, "the JVP with " + call.fault,
                   [&] { (void)op_.jvp(to_tensors(call.arguments), as_slots(outputs_), {}); });
  }

  /// False if there is no output.
  [[nodiscard]] bool try_misfit_output() const {
    Arrays layouts = to_arrays(outputs_);
    const std::string fault = spoil_one(layouts, sample_.random);
    if (fault.empty()) return false;
    expect_no_effect(sample_, "a call into " + fault, sample_.arguments, layouts);
    return true;
  }

  void try_misfit_cotangent() const {
    Arrays spoiled = cotangents_;
    const std::string fault = spoil_one(spoiled, sample_.random);
    expect_refusal(op_, "the VJP of " + fault, [&] {
      (void)op_.vjp(to_tensors(sample_.arguments), as_slots(outputs_),
                    as_slots(to_tensors(spoiled)));
    });
  }

  /// False if no argument has a tangent.
  [[nodiscard]] bool try_misfit_tangent() const {
    if (!sample_.has_jvp()) return false;
    ArraySlots spoiled = sample_.draw_tangents();
    const std::string fault =
        spoil_one(spoiled[sample_.random.below(spoiled.size())], sample_.random);
    if (fault.empty()) return false;
    expect_refusal(op_, "the JVP along " + fault, [&] {
      (void)op_.jvp(to_tensors(sample_.arguments), as_slots(outputs_), to_tensors(spoiled));
    });
    return true;
  }

 private:
  Sample& sample_;
  const Op& op_;
  Tensors outputs_;
  Arrays cotangents_;
};

Tensor ones_like(const Tensor& tensor) {
  return Tensor::full(tensor.shape(), 1, tensor.dtype(), tensor.device());
}

/// Integers and bools have no tangents, so asking for theirs is no error.
bool could_have_tangents(const Tensors& outputs) {
  return outputs.empty() || std::ranges::any_of(outputs, [](const Tensor& output) {
           return output.defined() && is_floating(output.dtype());
         });
}

void check_disclaimed_dtypes(const Sample& sample) {
  const std::vector<DType> taken = sample.op.dtypes();
  for (const DType dtype : kAllDTypes) {
    if (std::count(taken.begin(), taken.end(), dtype) != 0) continue;
    ArrayArguments arguments = sample.arguments;
    bool changed = false;
    for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
      const internal::Slot* slot = sample.slot_of(parameter);
      if (slot == nullptr || slot->type != internal::ValueType::Real) continue;
      for (Array& array : arguments[parameter].tensors) array = Array(dtype, array.shape);
      changed |= !arguments[parameter].tensors.empty();
    }
    if (!changed) continue;
    expect_refusal(sample.op,
                   std::string("a call in ") + dtype_name(dtype) + ", which it does not list,",
                   [&] { sample.op(to_tensors(arguments)); });
  }
}

void check_disclaimed_argument(Sample& sample, const Tensors& outputs, size_t parameter) {
  if (!could_have_tangents(outputs)) return;
  const Op& op = sample.op;
  const std::string name = op.argument_names()[parameter];
  Arguments arguments = to_tensors(sample.arguments);
  Tensor& tensor = arguments[parameter].tensors[0];
  Slots tangents(arguments.size());
  tangents[parameter] = {ones_like(tensor)};
  expect_unsupported("a tangent for " + name,
                     [&] { (void)op.jvp(arguments, as_slots(outputs), tangents); });
  if (!is_floating(tensor.dtype())) return;

  tensor = tensor.with_grad();
  for (const Tensor& output : op(arguments)) {
    if (!output.defined() || !is_floating(output.dtype())) continue;
    expect_error("on the tape, the gradient of " + name,
                 [&] { grad({output}, {tensor}, {.grad_outputs = {ones_like(output)}}); });
  }
}

}  // namespace

bool refuses_bad_arguments(Sample& sample) {
  const Refusals refusals(sample);
  const std::vector<BadCall> calls = bad_calls(sample);
  for (const BadCall& call : calls) {
    refusals.try_forward(call);
    if (refusals.has_derivatives()) refusals.try_vjp(call);
  }
  return refusals.try_misfit_output() || !calls.empty();
}

bool refuses_one_bad_call(Sample& sample) {
  Random& random = sample.random;
  const Refusals refusals(sample);
  const bool derives = refusals.has_derivatives() && random.one_in(2);
  if (random.one_in(4)) {
    if (!derives) return refusals.try_misfit_output();
    if (random.one_in(2)) return refusals.try_misfit_tangent();
    refusals.try_misfit_cotangent();
    return true;
  }
  const std::vector<BadCall> calls = bad_calls(sample);
  if (calls.empty()) return false;
  const BadCall& call = calls[random.below(calls.size())];
  if (!derives) {
    refusals.try_forward(call);
  } else if (random.one_in(2) || !sample.has_jvp()) {
    refusals.try_vjp(call);
  } else {
    refusals.try_jvp(call);
  }
  return true;
}

bool refuses_what_it_disclaims(Sample& sample) {
  const Op& op = sample.op;
  check_disclaimed_dtypes(sample);
  const Tensors outputs = op(to_tensors(sample.arguments));
  const bool differentiable = sample.is_differentiable();
  const Arguments arguments = to_tensors(sample.arguments);
  if (!differentiable) {
    expect_unsupported("a VJP that it does not list",
                       [&] { (void)op.vjp(arguments, as_slots(outputs), {}); });
  }
  if (!differentiable && could_have_tangents(outputs)) {
    expect_unsupported("a JVP that it does not list",
                       [&] { (void)op.jvp(arguments, as_slots(outputs), {}); });
  }
  for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
    const internal::Slot* slot = sample.slot_of(parameter);
    if (arguments[parameter].tensors.empty() ||
        (differentiable && slot != nullptr && slot->differentiable))
      continue;
    check_disclaimed_argument(sample, outputs, parameter);
  }
  const std::vector<int> output_slots = sample.variant.slots_of(internal::Role::Output);
  for (size_t output = 0; output < outputs.size(); ++output) {
    const internal::Slot& slot = sample.variant.slots[output_slots[output]];
    if (slot.differentiable || !outputs[output].defined()) continue;
    Slots cotangents(outputs.size());
    cotangents[output] = {ones_like(outputs[output])};
    expect_unsupported("a gradient for " + slot.name,
                       [&] { (void)op.vjp(arguments, as_slots(outputs), cotangents); });
  }
  return true;
}

}  // namespace halograd::check
