#include "runtime/call/prepared_call.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/errors.h"
#include "runtime/call/shorthands.h"
#include "runtime/plan/kernel_call.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

BoundCall bind(const Request& request) {
  SpecArguments specs = map_tensors<TensorSpec>(request.arguments(), spec_of);
  // Items as they were when the request was made.
  const Number* next = request.numbers.data();
  for (size_t index = 0; index < specs.size(); ++index) {
    next += request.shares[index].numbers;
    for (const Number* item = next - request.shares[index].items; item != next; ++item)
      specs[index].numbers.push_back(item->sym());
  }
  return {*request.twin, std::move(specs)};
}

/// Refuses what no call could work through, and extents that only an absent argument would tell.
void check_sizes(const BoundCall& call) {
  const Variant& variant = *call.variant;
  for (const Binding& entry : call.entries) {
    for (int axis = 0; axis < std::ssize(variant.axes); ++axis) {
      if (std::ranges::all_of(entry.extents(axis), &Sym::is_constant)) continue;
      const auto teller = std::ranges::find_if(variant.slots, [&](const Slot& slot) {
        return slot.parameter != kNone && entry.input(slot) == nullptr &&
               contains(slot.axes(), axis);
      });
      if (teller == variant.slots.end()) continue;
      fail(call.op.name, teller->name,
           "is needed, since no other argument tells the extent of " + variant.axes[axis].name);
    }
  }
  const auto check = [&](const std::string& name, const TensorSpec& tensor) {
    if (checked_numel(call.op.name, to_sizes(tensor.shape)) <= kMostElementsInPieces) return;
    fail(call.op.name, name, "has more than 2^42 elements, as " + tensor.text(),
         ErrorKind::Unsupported);
  };
  for (size_t index = 0; index < call.arguments.size(); ++index) {
    for (const TensorSpec& tensor : call.arguments[index].tensors)
      check(call.op.parameters[index].name, tensor);
  }
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    if (const std::optional<TensorSpec>& output = call.outputs[index])
      check(variant.slots[call.output_slots[index]].name, *output);
  }
}

}  // namespace

PreparedCall::PreparedCall(const Request& request)
    : call(bind(request)),
      serial_(request.twin->serial.number),
      shares_(request.shares.begin(), request.shares.end()),
      numbers_(request.numbers.begin(), request.numbers.end()) {
  check_sizes(call);
  const Variant& variant = *call.variant;
  has_derivative = is_floating(call.dtype) && !variant.slots_of(Role::Gradient).empty();
  for (const Tensor* tensor : request.tensors) layouts_.push_back(tensor->body().layout);
  for (size_t parameter = 0; parameter < shares_.size(); ++parameter) {
    is_value_.insert(is_value_.end(), shares_[parameter].numbers,
                     holds_values(call.op.parameters[parameter]) ? 1 : 0);
    const int slot = slot_of_parameter(variant, parameter);
    const bool read = std::ranges::any_of(variant.forward, [&](const Step& step) {
      return std::ranges::count(step.reads, slot) > 0;
    });
    const bool written = slot != kNone && variant.derived(Role::NewState, slot) != kNone;
    for (size_t entry = 0; entry < shares_[parameter].tensors; ++entry) {
      const bool differentiable = slot != kNone && variant.slots[slot].differentiable &&
                                  !call.is_number(variant.slots[slot]) &&
                                  is_floating(layouts_[places.size()]->dtype);
      places.push_back({parameter, entry, slot, differentiable, read, written});
      writes_states |= written;
    }
  }
}

bool PreparedCall::has_layout_of(const Request& request) const {
  if (serial_ != request.twin->serial.number) return false;
  // One at a time, the comparison is inlined.
  for (size_t index = 0; index < shares_.size(); ++index) {
    if (std::memcmp(&shares_[index], &request.shares[index], sizeof(Request::Share)) != 0)
      return false;
  }
  for (size_t index = 0; index < layouts_.size(); ++index) {
    if (*layouts_[index] != layout_of(*request.tensors[index])) return false;
  }
  for (size_t index = 0; index < numbers_.size(); ++index) {
    const Number& number = request.numbers[index];
    if (number.kind != numbers_[index].kind ||
        (number.bits != numbers_[index].bits && is_value_[index] == 0)) {
      return false;
    }
  }
  return true;
}

bool PreparedCall::has_values_of(const Request& request) const {
  return !refused_ && std::ranges::equal(numbers_, request.numbers);
}

bool PreparedCall::takes_other_values() const {
  return !call.is_composite() && std::ranges::none_of(call.entries, &Binding::depends_on_values);
}

void PreparedCall::take_values_of(const Request& request) {
  refused_ = true;
  for (KeptPlan& kept : plans_) kept.stale = true;
  size_t index = 0;
  for (size_t parameter = 0; parameter < shares_.size(); ++parameter) {
    for (size_t entry = 0; entry < shares_[parameter].numbers; ++entry, ++index) {
      numbers_[index] = request.numbers[index];
      if (is_value_[index] != 0) call.arguments[parameter].numbers[entry] = numbers_[index].sym();
    }
  }
  call.check_values_again();
  refused_ = false;
}

OperandArguments PreparedCall::operands() const {
  OperandArguments arguments(shares_.size());
  for (size_t index = 0; index < places.size(); ++index) {
    arguments[places[index].parameter].tensors.push_back(
        {CallPlan::argument(index), layouts_[index]});
  }
  size_t number = 0;
  for (size_t parameter = 0; parameter < shares_.size(); ++parameter) {
    if (shares_[parameter].tensors == 0 && !call.arguments[parameter].tensors.empty()) {
      arguments[parameter].tensors.push_back(
          {CallPlan::number(number),
           make_layout(call.arguments[parameter].tensors[0].dtype, {}, {})});
    }
    number += shares_[parameter].numbers;
  }
  return arguments;
}

std::shared_ptr<CallPlan> PreparedCall::find_plan(const PlanKey& key) {
  for (auto& [plan, stale] : plans_) {
    if (!plan->is_for(key)) continue;
    if (stale) plan->renew_scalars();
    stale = false;
    return plan;
  }
  return nullptr;
}

void PreparedCall::keep_plan(std::shared_ptr<CallPlan> plan) {
  if (plans_.size() == kMostPlans) plans_.erase(plans_.begin());
  plans_.push_back({std::move(plan), false});
}

}  // namespace halograd::internal
