// The forms of the first derivative against one another.
#include <algorithm>
#include <cmath>

#include "cli/check/expect.h"
#include "cli/check/properties.h"
#include "cli/check/reference.h"
#include "halograd/autograd.h"
#include "runtime/call/execute.h"
#include "runtime/program/composite.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

/// A forward call, and the cotangents for going back through it.
struct Backward {
  explicit Backward(Sample& sample)
      : op(sample.op),
        arguments(sample.arguments),
        outputs(op(to_tensors(arguments))),
        cotangents(sample.draw_cotangents()) {}

  [[nodiscard]] ArraySlots run() const {
    return to_arrays(
        op.vjp(to_tensors(arguments), as_slots(outputs), as_slots(to_tensors(cotangents))));
  }
  [[nodiscard]] ArraySlots reference() const {
    return Reference().vjp(op.loaded(), arguments, to_arrays(outputs), cotangents);
  }

  const Op& op;
  const ArrayArguments& arguments;
  Tensors outputs;
  Arrays cotangents;
};

/// The same VJP through the tape, which keeps the saved tensors only.
ArraySlots gradients_by_tape(const Backward& backward, const ArraySlots& expected) {
  Arguments arguments = to_tensors(backward.arguments);
  Tensors leaves;
  for (size_t parameter = 0; parameter < expected.size(); ++parameter) {
    for (size_t entry = 0; entry < expected[parameter].size(); ++entry) {
      Tensor& tensor = arguments[parameter].tensors[entry];
      if (expected[parameter][entry].defined) leaves.push_back(tensor = tensor.with_grad());
    }
  }
  const Tensors outputs = backward.op(arguments);
  Tensors roots;
  GradOptions options{.allow_unused = true};
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!backward.cotangents[output].defined) continue;
    roots.push_back(outputs[output]);
    options.grad_outputs.push_back(to_tensor(backward.cotangents[output]));
  }
  const Tensors gradients = grad(roots, leaves, options);
  ArraySlots found = expected;
  auto next = gradients.begin();
  for (Arrays& slot : found) {
    for (Array& gradient : slot) gradient = gradient.defined ? to_array(*next++) : Array();
  }
  return found;
}

bool any_defined(const Arrays& arrays) {
  return std::any_of(arrays.begin(), arrays.end(),
                     [](const Array& array) { return array.defined; });
}

}  // namespace

Cell inner_product(const Arrays& a, const Arrays& b) {
  long double sum = 0;
  double error = 0;
  for (size_t array = 0; array < a.size(); ++array) {
    if (!a[array].defined || !b[array].defined) continue;
    for (size_t at = 0; at < a[array].cells.size(); ++at) {
      const Cell& x = a[array].cells[at];
      const Cell& y = b[array].cells[at];
      sum += x.value * y.value;
      error += std::abs(x.value) * y.error + std::abs(y.value) * x.error +
               epsilon(DType::F64) * std::abs(x.value * y.value);
    }
  }
  return {static_cast<double>(sum), error};
}

bool are_transposes(const Cell& reverse, const Cell& forward) {
  if (!std::isfinite(reverse.value) || !std::isfinite(forward.value)) return false;
  if (std::abs(reverse.value - forward.value) > reverse.error + forward.error) {
    throw Failure("<vjp(g), v> is " + number_text(reverse.value) + ", but <g, jvp(v)> is " +
                  number_text(forward.value));
  }
  return true;
}

Arrays with_errors(Arrays found, const Arrays& bounds) {
  for (size_t array = 0; array < std::min(found.size(), bounds.size()); ++array) {
    std::vector<Cell>& cells = found[array].cells;
    for (size_t at = 0; at < std::min(cells.size(), bounds[array].cells.size()); ++at) {
      cells[at].error = bounds[array].cells[at].error;
    }
  }
  return found;
}

Arrays flattened(const ArraySlots& slots) {
  Arrays defined;
  for (const Arrays& slot : slots) {
    std::copy_if(slot.begin(), slot.end(), std::back_inserter(defined),
                 [](const Array& array) { return array.defined; });
  }
  return defined;
}

bool jvp_is_transpose_of_vjp(Sample& sample) {
  const Op& op = sample.op;
  const Backward backward(sample);
  if (!sample.has_jvp()) {
    expect_error("a JVP that it does not list", [&] {
      (void)op.jvp(to_tensors(sample.arguments), as_slots(backward.outputs), {});
    });
    return true;
  }
  const ArraySlots tangents = sample.draw_tangents();
  // A stated gradient may read other saved values than the JVP, so the outputs' errors count.
  const Arrays outputs = Reference().forward(op.loaded(), sample.arguments).outputs;
  const Arrays gradients = with_errors(
      flattened(backward.run()),
      flattened(Reference().vjp(op.loaded(), sample.arguments, outputs, backward.cotangents)));
  const Slots moved =
      op.jvp(to_tensors(sample.arguments), as_slots(backward.outputs), to_tensors(tangents));
  const Cell reverse = inner_product(gradients, flattened(tangents));
  const Cell forward =
      inner_product(backward.cotangents,
                    with_errors(to_arrays(from_slots(moved)),
                                Reference().jvp(op.loaded(), sample.arguments, outputs, tangents)));
  return are_transposes(reverse, forward) && any_defined(backward.cotangents);
}

bool composite_vjp_matches_kernels(Sample& sample) {
  const Op& op = sample.op;
  const internal::BoundCall call = sample.bind();
  if (!internal::has_composite_vjp(call, internal::wanted_gradients(call, {}))) {
    expect_error("tracing a VJP that has no composite rule",
                 [&] { (void)op.trace_vjp(call.arguments); });
    return true;
  }
  const Backward backward(sample);
  ArraySlots by_kernels = backward.run();
  const UseCompositeVjps composite;
  ArraySlots by_rules = backward.run();
  const ArraySlots kernel_bounds = backward.reference();
  const ArraySlots rule_bounds = Reference().composite_vjp(
      op.loaded(), sample.arguments, to_arrays(backward.outputs), backward.cotangents);
  for (size_t parameter = 0; parameter < by_kernels.size(); ++parameter) {
    by_kernels[parameter] = with_errors(by_kernels[parameter], kernel_bounds[parameter]);
    by_rules.at(parameter) = with_errors(by_rules.at(parameter), rule_bounds[parameter]);
  }
  expect_close("by the composite rule, the gradient of", op, by_rules, by_kernels);
  return true;
}

bool vjp_needs_only_what_it_names(Sample& sample) {
  const Op& op = sample.op;
  Backward backward(sample);
  for (Array& cotangent : backward.cotangents) {
    if (sample.random.one_in(4)) cotangent = {};
  }
  ArraySlots expected = backward.reference();
  SlotFlags stopped(expected.size());
  for (size_t parameter = 0; parameter < expected.size(); ++parameter) {
    for (Array& gradient : expected[parameter]) {
      stopped[parameter].push_back(sample.random.one_in(3));
      if (stopped[parameter].back()) gradient = {};
    }
  }

  Arguments arguments = to_tensors(sample.arguments);
  const std::vector<std::string> saved = op.saved_for_vjp(arguments, stopped);
  const auto is_saved = [&](const std::string& name) {
    return std::count(saved.begin(), saved.end(), name) != 0;
  };
  for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
    const internal::Slot* slot = sample.slot_of(parameter);
    if (slot == nullptr || is_saved(slot->name)) continue;
    for (Tensor& tensor : arguments[parameter].tensors) tensor = internal::shape_only(tensor);
  }
  Tensors outputs = backward.outputs;
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!is_saved(op.output_names()[output])) outputs[output] = {};
  }
  const auto run = [&] {
    return to_arrays(
        op.vjp(arguments, as_slots(outputs), as_slots(to_tensors(backward.cotangents)), stopped));
  };
  expect_close("from the saved tensors alone, the gradient of", op, run(), expected);
  if (any_defined(backward.cotangents) && any_defined(flattened(expected))) {
    expect_close("on the tape, the gradient of", op, gradients_by_tape(backward, expected),
                 expected);
  }

  const internal::BoundCall call = sample.bind();
  if (!internal::has_composite_vjp(call, internal::wanted_gradients(call, {}))) return true;
  const ArraySlots rule_bounds = Reference().composite_vjp(
      op.loaded(), sample.arguments, to_arrays(backward.outputs), backward.cotangents);
  const UseCompositeVjps composite;
  ArraySlots by_rules = run();
  for (size_t parameter = 0; parameter < by_rules.size(); ++parameter) {
    by_rules[parameter] = with_errors(by_rules[parameter], rule_bounds.at(parameter));
  }
  expect_close("by the composite rule and from the saved tensors alone, the gradient of", op,
               by_rules, expected);
  return true;
}

}  // namespace halograd::check
