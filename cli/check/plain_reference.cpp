#include "cli/check/plain_reference.h"

#include <algorithm>
#include <cmath>

#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

Tensor in_f64(Array array) {
  if (is_floating(array.dtype)) array.dtype = DType::F64;
  array.on_cpu = true;
  array.strides = internal::row_major_strides(array.shape);
  return to_tensor(array);
}

Arguments in_f64(const ArrayArguments& arguments) {
  return internal::map_tensors<Tensor>(arguments, [](const Array& array) { return in_f64(array); });
}

Tensors in_f64(const Arrays& arrays) {
  Tensors tensors;
  for (const Array& array : arrays) tensors.push_back(in_f64(array));
  return tensors;
}

/// With the formula unknown, an element may be off by 64 roundings of the largest, or of 1.
Array bounded(const Tensor& exact, DType dtype) {
  Array array = to_array(exact);
  if (!array.defined) return array;
  double largest = 1;
  for (const Cell& cell : array.cells) {
    if (std::isfinite(cell.value)) largest = std::max(largest, std::abs(cell.value));
  }
  array.dtype = dtype;
  for (Cell& cell : array.cells)
    cell = stored_as(dtype, {cell.value, 64 * epsilon(compute_dtype(dtype)) * largest});
  return array;
}

Arrays per_output(const internal::BoundCall& call, const Tensors& exact) {
  Arrays arrays;
  for (size_t output = 0; output < exact.size(); ++output) {
    arrays.push_back(bounded(exact[output], call.outputs[output].value_or(TensorSpec()).dtype));
  }
  return arrays;
}

}  // namespace

bool uses_plain_halide(const internal::BoundCall& call) {
  return std::any_of(call.variant->nodes.begin(), call.variant->nodes.end(),
                     [](const internal::Node& node) { return node.is<internal::ir::Plain>(); });
}

Arrays plain_forward(const internal::BoundCall& call, const ArrayArguments& arguments) {
  return per_output(call, Op(call.op)(in_f64(arguments)));
}

ArraySlots plain_vjp(const internal::BoundCall& call, const ArrayArguments& arguments,
                     const Arrays& cotangents) {
  const Op op(call.op);
  const Arguments exact = in_f64(arguments);
  const Slots gradients = op.vjp(exact, as_slots(op(exact)), as_slots(in_f64(cotangents)));
  ArraySlots arrays(gradients.size());
  for (size_t parameter = 0; parameter < gradients.size(); ++parameter) {
    for (size_t entry = 0; entry < gradients[parameter].size(); ++entry) {
      arrays[parameter].push_back(
          bounded(gradients[parameter][entry], arguments[parameter].tensors[entry].dtype));
    }
  }
  return arrays;
}

Arrays plain_jvp(const internal::BoundCall& call, const ArrayArguments& arguments,
                 const ArraySlots& tangents) {
  const Op op(call.op);
  const Arguments exact = in_f64(arguments);
  Slots moved;
  for (const Arrays& slot : tangents) moved.push_back(in_f64(slot));
  return per_output(call, from_slots(op.jvp(exact, as_slots(op(exact)), moved)));
}

}  // namespace halograd::check
