#include "runtime/call/call_plan.h"

#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {

CallPlan::CallPlan(const BoundCall& call, size_t tensors, const PlanKey& key, size_t results)
    : Plan(call.op.name, 1 + tensors + key.extras.size() + results, &call),
      call_(call),
      pass_(key.pass),
      first_extra_(argument(tensors).buffer),
      first_result_(first_extra_ + static_cast<int>(key.extras.size())),
      flags_(key.flags.begin(), key.flags.end()),
      results_(results) {
  for (const Tensor* tensor : key.extras)
    extras_.push_back(tensor == nullptr ? nullptr : tensor->body().layout);
}

bool CallPlan::is_for(const PlanKey& key) const {
  const auto same = [](const SharedLayout& layout, const Tensor* tensor) {
    return tensor == nullptr ? layout == nullptr
                             : layout != nullptr && *layout == layout_of(*tensor);
  };
  return pass_ == key.pass && std::ranges::equal(flags_, key.flags) &&
         std::ranges::equal(extras_, key.extras, same);
}

Operand CallPlan::extra(size_t index) const {
  return {{first_extra_ + static_cast<int>(index)}, extras_[index]};
}

Frame CallPlan::frame(const Binding& entry, const OperandArguments& arguments) {
  Frame made(*this, call_, entry, arguments);
  made.on_read = [this](const Slot& slot, const Operand& operand) {
    needs_data(slot.name, operand, "its values are needed, but it has no data");
  };
  return made;
}

void CallPlan::needs_data(const std::string& name, const Operand& operand, const char* complaint) {
  const int buffer = operand.address.buffer;
  if (buffer == 0 || buffer >= first_result_ || operand.layout->numel == 0) return;
  needs_.push_back({buffer, &name, complaint});
}

Operand CallPlan::new_result(size_t index, SharedLayout layout) {
  return results_[index] = {{first_result_ + static_cast<int>(index)}, std::move(layout)};
}

void CallPlan::make_results(const Device& device, const PlanKey& key,
                            std::span<Tensor> results) const {
  for (size_t index = 0; index < results_.size(); ++index) {
    const auto& [address, layout] = results_[index];
    if (layout == nullptr) continue;
    if (address.buffer < first_result_) {
      results[index] = view_of(*key.extras[address.buffer - first_extra_], layout, address.offset);
    } else if (results[index].defined()) {
      results[index] = new_tensor(op(), layout, device);
    } else {
      // To move a handle that was just written stalls the processor, for 5% of a small call.
      new (&results[index]) Tensor(new_tensor(op(), layout, device));
    }
  }
}

void CallPlan::run(const Request& request, const PlanKey& key,
                   std::span<const Tensor> results) const {
  InlineVector<char*, 32> buffers;
  char** next = buffers.extend(buffer_count());
  *next++ = reinterpret_cast<char*>(const_cast<Number*>(request.numbers.data()));
  for (const Tensor* tensor : request.tensors) *next++ = tensor->body().data;
  for (const Tensor* tensor : key.extras)
    *next++ = tensor == nullptr ? nullptr : tensor->body().data;
  for (const Tensor& result : results) *next++ = result.defined() ? result.body().data : nullptr;
  for (const Need& need : needs_) {
    if (buffers[need.buffer] == nullptr) fail(op(), *need.name, need.complaint);
  }
  if (is_on_device()) [[unlikely]]
    return run_in_scope(request, key, buffers);
  Plan::run(buffers);
}

void CallPlan::run_in_scope(const Request& request, const PlanKey& key,
                            std::span<char*> buffers) const {
  DeviceScope scope(op(), request.device);
  for (const Tensor* tensor : request.tensors) note_use(scope, *tensor);
  for (const Tensor* tensor : key.extras) {
    if (tensor != nullptr) note_use(scope, *tensor);
  }
  Plan::run(buffers);
}

}  // namespace halograd::internal
