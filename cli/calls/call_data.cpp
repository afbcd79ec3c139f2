#include "cli/calls/call_data.h"

#include <cmath>

#include "runtime/call/execute.h"
#include "runtime/tensor/strided.h"

namespace halograd::tuner {
namespace {

using internal::Slot;

Arguments with_copied_states(Arguments arguments, const std::vector<size_t>& states) {
  for (const size_t state : states) {
    for (Tensor& tensor : arguments[state].tensors) tensor = tensor.clone();
  }
  return arguments;
}

double tolerance_of(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return dtype == DType::F64 ? 1e-10 : dtype == DType::F32 ? 2e-4 : 2e-2;
}

}  // namespace

CallData::CallData(const CallSpec& spec, Device device, uint64_t seed) : random_(seed) {
  const internal::BoundCall call(spec.op.loaded(), spec.arguments);
  tolerance_ = tolerance_of(call.dtype);
  arguments_ = internal::map_tensors<Tensor>(spec.arguments, [](const auto&) { return Tensor(); });
  for (size_t index = 0; index < arguments_.size(); ++index) {
    const int found = internal::slot_of_parameter(*call.variant, index);
    const Slot slot = found == internal::kNone ? Slot{.samples = {.low = 1, .high = 1}}
                                               : call.variant->slots[found];
    if (slot.role == internal::Role::State) states_.push_back(index);
    for (size_t entry = 0; entry < arguments_[index].tensors.size(); ++entry) {
      const TensorSpec& wanted = spec.arguments[index].tensors[entry];
      Sizes shape;
      for (const Sym& extent : wanted.shape) shape.push_back(extent.integer());
      double low = slot.samples.low;
      double high = slot.samples.high;
      if (slot.samples.index_limit != internal::kNone) {
        low = 0;
        high = call.entries[std::min(entry, call.entries.size() - 1)]
                   .evaluate(slot.samples.index_limit)
                   .real() -
               1;
      }
      arguments_[index].tensors[entry] = draw(wanted.dtype, shape, spec.strides[index][entry], low,
                                              high, found == internal::kNone ? Device() : device);
      arguments_[index].numbers.clear();
    }
  }
  unchanged_ = with_copied_states(arguments_, states_);

  if (spec.forward_only || !spec.op.is_differentiable() || !is_floating(call.dtype)) return;
  for (const Tensor& output : spec.op(with_copied_states(arguments_, states_))) {
    const size_t index = outputs_.size();
    outputs_.push_back(output.defined() ? Tensors{output} : Tensors{});
    const bool takes_one = output.defined() && is_floating(output.dtype()) &&
                           call.variant->slots[call.output_slots[index]].differentiable;
    if (has_backward() || !takes_one) continue;
    cotangents_.resize(call.outputs.size());
    cotangents_[index] = {draw(output.dtype(), output.shape(), output.strides(), -1, 1, device)};
  }
}

Tensor CallData::draw(DType dtype, const Sizes& shape, const Sizes& strides, double low,
                      double high, Device device) {
  int64_t count = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    count += std::max<int64_t>(shape[dim] - 1, 0) * strides[dim];
  if (dtype == DType::Bool) high = 1;
  if (dtype == DType::Bool || dtype == DType::U8) low = std::clamp(low, 0.0, high);
  const bool whole = !is_floating(dtype);
  const auto next = [&] {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<double>(random_ >> 11U) * 0x1p-53;
  };
  const Tensor values = Tensor::empty({count}, whole ? DType::I64 : DType::F32);
  if (whole) {
    std::generate_n(values.data<int64_t>(), count, [&] {
      return static_cast<int64_t>(
          std::floor(std::ceil(low) + next() * (std::floor(high) - std::ceil(low) + 1)));
    });
  } else {
    std::generate_n(values.data<float>(), count,
                    [&] { return static_cast<float>(low + next() * (high - low)); });
  }
  return internal::view_of(values.to(dtype).to(device), shape, strides);
}

void CallData::run(const Op& op, Pass pass) const {
  if (pass == Pass::Forward) {
    op(arguments_);
  } else {
    static_cast<void>(op.vjp(unchanged_, outputs_, cotangents_));
  }
}

Tensors CallData::results(const Op& op, Pass pass) const {
  Slots written;
  if (pass == Pass::Forward) {
    const Arguments arguments = with_copied_states(unchanged_, states_);
    written.push_back(op(arguments));
    for (const size_t state : states_) written.push_back(arguments[state].tensors);
  } else {
    written = op.vjp(unchanged_, outputs_, cotangents_);
  }
  Tensors dense;
  for (const Tensors& slot : written) {
    for (const Tensor& tensor : slot) {
      if (!tensor.defined()) continue;
      const bool is_narrow = is_floating(tensor.dtype()) && tensor.dtype() != DType::F64;
      dense.push_back(tensor.to(Device()).to(is_narrow ? DType::F32 : DType::F64).contiguous());
    }
  }
  return dense;
}

}  // namespace halograd::tuner
