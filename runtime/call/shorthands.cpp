#include "runtime/call/shorthands.h"

#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

bool is_mask(const Argument& argument) {
  if (argument.tensors.size() != 1 || !argument.tensors[0].defined()) return false;
  return may_be_mask(argument.tensors[0]);
}

/// For each dimension of the mask, the positions of its true entries. Their number is an extent of
/// the result, so the host must wait for a mask that is on a device.
Tensors true_positions(const Tensor& mask) {
  const Tensor dense = mask.detach().to(Device()).contiguous();
  const auto* flags = static_cast<const uint8_t*>(dense.raw_data());
  const int64_t count = dense.numel() - std::count(flags, flags + dense.numel(), 0);
  Tensors positions;
  const Sizes strides = row_major_strides(mask.shape());
  for (int dim = 0; dim < mask.rank(); ++dim) {
    auto* next = positions.emplace_back(Tensor::empty({count}, DType::I64)).data<int64_t>();
    const int64_t* end = next + count;
    // It takes no branch on a flag, which could not be predicted.
    for (const uint8_t* flag = flags; next != end;) {
      for (int64_t position = 0, extent = mask.size(dim), run = strides[dim]; position < extent;
           ++position) {
        for (const uint8_t* last = flag + run; flag != last && next != end; ++flag) {
          *next = position;
          next += static_cast<int>(*flag != 0);
        }
      }
    }
  }
  return positions;
}

/// `axis` is picked by which of some index arguments are given.
void spell_out_masks(const LoadedOp& op, const AxisInfo& axis, Arguments& arguments) {
  arguments.resize(std::max(arguments.size(), op.parameters.size()));
  const Variant& variant = op.variants[0];
  const Slot& indexed =
      *std::find_if(variant.slots.begin(), variant.slots.end(),
                    [&](const Slot& s) { return contains(s.axes(), axis.whole); });
  const Tensors& source = arguments[indexed.parameter].tensors;
  if (source.size() != 1 || !source[0].defined()) return;
  const Sizes& shape = source[0].shape();
  Arguments indices;
  for (int picker = axis.picked_by; picker < axis.picked_by + axis.pickers; ++picker) {
    if (!is_mask(arguments[picker])) {
      indices.push_back(arguments[picker]);
      continue;
    }
    const std::string& name = op.parameters[picker].name;
    const Tensor& mask = arguments[picker].tensors[0];
    if (mask.rank() == 0) fail(op.name, name, "is a mask of no dimensions", ErrorKind::Unsupported);
    if (!has_values(mask)) fail(op.name, name, "is a mask, so the shapes depend on its values");
    const auto first = static_cast<int64_t>(indices.size());
    if (first + mask.rank() > std::ssize(shape) ||
        !std::equal(mask.shape().begin(), mask.shape().end(), shape.begin() + first)) {
      fail(op.name, name,
           "the mask " + shape_text(mask.shape()) + " does not match " + shape_text(shape) +
               " from dimension " + std::to_string(first),
           ErrorKind::IndexOutOfRange);
    }
    for (const Device device : {mask.device(), source[0].device()}) {
      if (!is_cpu(device))
        DeviceScope(op.name, device, name).refuse_if_captured(name, "the host reads a mask");
    }
    for (const Tensor& positions : true_positions(mask))
      indices.emplace_back(positions.to(source[0].device()));
  }
  if (std::any_of(indices.begin() + axis.pickers, indices.end(),
                  [](const Argument& index) { return !index.tensors.empty(); })) {
    fail(op.name, op.parameters[axis.picked_by].name,
         "may reach " + std::to_string(axis.pickers) + " dimensions at most",
         ErrorKind::Unsupported);
  }
  std::copy_n(indices.begin(), axis.pickers, arguments.begin() + axis.picked_by);
}

}  // namespace

Tensor tensor_of(const Sym& number) {
  Tensor tensor = Tensor::empty({}, dtype_of_number(number));
  if (number.is_real()) {
    *tensor.data<double>() = number.real();
  } else if (number.is_bool()) {
    *tensor.data<bool>() = number.integer() != 0;
  } else {
    *tensor.data<int64_t>() = number.integer();
  }
  return tensor;
}

void spell_out_masks(const LoadedOp& op, Arguments& arguments) {
  for (const AxisInfo& axis : op.variants[0].axes) {
    if (axis.pickers > 0) spell_out_masks(op, axis, arguments);
  }
}

}  // namespace halograd::internal
