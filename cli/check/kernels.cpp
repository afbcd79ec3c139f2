// Kernels against the reference.
#include <algorithm>

#include "cli/check/expect.h"
#include "cli/check/placement.h"
#include "cli/check/properties.h"
#include "cli/check/reference.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

using internal::Role;

void check_derivatives(Sample& sample, const Tensors& outputs) {
  const Op& op = sample.op;
  const Arguments arguments = to_tensors(sample.arguments);
  // Derivatives read the outputs as they were rounded, so the reference must too.
  const Arrays saved = to_arrays(outputs);
  const Arrays cotangents = sample.draw_cotangents();
  const Slots gradients = op.vjp(arguments, as_slots(outputs), as_slots(to_tensors(cotangents)));
  expect_close("the gradient of", op, to_arrays(gradients),
               Reference().vjp(op.loaded(), sample.arguments, saved, cotangents));

  if (sample.has_jvp()) {
    const ArraySlots tangents = sample.draw_tangents();
    const Slots moved = op.jvp(arguments, as_slots(outputs), to_tensors(tangents));
    expect_close("the tangent of", op, to_arrays(from_slots(moved)),
                 Reference().jvp(op.loaded(), sample.arguments, saved, tangents));
  }
  expect_arguments(op, arguments, sample.arguments);
}

}  // namespace

bool matches_reference(Sample& sample) {
  const Reference::Results expected = Reference().forward(sample.op.loaded(), sample.arguments);
  const Arguments arguments = to_tensors(sample.arguments);
  const Tensors outputs = sample.op(arguments);
  expect_close("the output", sample.op, to_arrays(outputs), expected.outputs);
  expect_arguments(sample.op, arguments, expected.arguments);
  if (sample.is_differentiable()) check_derivatives(sample, outputs);
  return true;
}

bool writes_only_its_outputs(Sample& sample) {
  Reference::Results expected = Reference().forward(sample.op.loaded(), sample.arguments);
  Arguments arguments = to_tensors(sample.arguments);
  std::vector<GuardedTensor> written;
  for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
    const internal::Slot* slot = sample.slot_of(parameter);
    if (slot == nullptr || slot->role != Role::State) continue;
    for (size_t entry = 0; entry < arguments[parameter].tensors.size(); ++entry) {
      const Array& state = sample.arguments[parameter].tensors[entry];
      written.emplace_back(state, kGuardElements).write(state);
      arguments[parameter].tensors[entry] = written.back().tensor();
    }
  }
  Tensors outputs;
  for (Array& output : expected.outputs) {
    if (expected.outputs.size() > 1 && sample.random.one_in(4)) output = {};
    output.strides = sample.draw_strides(output.shape);
    outputs.push_back(output.defined ? written.emplace_back(output, kGuardElements).tensor()
                                     : Tensor());
  }
  sample.op.call_into(arguments, outputs);
  const std::string strides =
      outputs.empty() ? "" : internal::shape_text(expected.outputs[0].strides);
  expect_close("with the first output's strides " + strides + ", the output", sample.op,
               to_arrays(outputs), expected.outputs);
  expect_arguments(sample.op, arguments, expected.arguments);
  for (const GuardedTensor& tensor : written) {
    if (tensor.erase_and_check_guards()) continue;
    throw Failure("it writes outside a tensor of the shape " +
                  internal::shape_text(tensor.tensor().shape()) + " and the strides " +
                  internal::shape_text(tensor.tensor().strides()));
  }
  return !written.empty();
}

bool works_in_place(Sample& sample) {
  const Arrays expected = Reference().forward(sample.op.loaded(), sample.arguments).outputs;
  for (size_t parameter = 0; parameter < sample.arguments.size(); ++parameter) {
    const internal::Slot* slot = sample.slot_of(parameter);
    if (slot == nullptr || slot->role != Role::Input || sample.arguments[parameter].tensors.empty())
      continue;
    for (size_t aliased = 0; aliased < expected.size(); ++aliased) {
      if (!expected[aliased].defined) continue;
      // An input that is merely large enough overlaps the output too, in another arrangement.
      const Array& input = sample.arguments[parameter].tensors[0];
      const bool same = input.spec() == expected[aliased].spec();
      const bool holds = input.dtype == expected[aliased].dtype &&
                         input.cells.size() >= expected[aliased].cells.size() &&
                         input.strides == internal::row_major_strides(input.shape);
      const Arguments arguments = to_tensors(sample.arguments);
      const Tensor& shared = arguments[parameter].tensors[0];
      if (!(same || holds) || internal::repeats_elements(shared)) continue;
      Tensors outputs;
      for (const Array& output : expected) {
        outputs.push_back(output.defined
                              ? Tensor::empty(output.shape, output.dtype, checked_device())
                              : Tensor());
      }
      const Sizes& shape = expected[aliased].shape;
      outputs[aliased] =
          same ? shared : internal::view_of(shared, shape, internal::row_major_strides(shape));
      sample.op.call_into(arguments, outputs);
      expect_close("with " + sample.op.output_names()[aliased] + " in the memory of " + slot->name +
                       ", the output",
                   sample.op, to_arrays(outputs), expected);
    }
  }
  return true;
}

}  // namespace halograd::check
