#include "runtime/program/block_order.h"

#include <algorithm>
#include <map>

namespace halograd::internal {
namespace {

template <class Call, class Visit>
void for_each_operand(Call& call, const Visit& visit) {
  const auto visit_all = [&](auto& values) {
    for (auto& value : values) {
      if (value.id >= 0) visit(value);
    }
  };
  for (auto& argument : call.arguments) visit_all(argument.tensors);
  visit_all(call.outputs);
  visit_all(call.cotangents);
}

/// A flag for each value.
std::vector<bool> results_of(const Trace& trace) {
  std::vector<bool> flags(trace.values.size());
  for (const Values& slot : trace.results) {
    for (const Value value : slot) {
      if (value.id >= 0) flags[value.id] = true;
    }
  }
  return flags;
}

class BlockOrder {
 public:
  explicit BlockOrder(const Tracer& tracer) : tracer_(tracer), makers_(tracer.trace.values.size()) {
    const Trace& given = tracer.trace;
    ordered = {given.values, given.inputs, given.outputs, given.grad_outputs, {}, given.results};
    std::vector<bool> is_read = results_of(given);
    std::vector<const Trace::Call*> outside;
    for (auto call = given.calls.rbegin(); call != given.calls.rend(); ++call) {
      const auto needed = [&](Value value) { return value.id >= 0 && is_read[value.id]; };
      if (std::ranges::none_of(call->results, needed)) continue;
      for_each_operand(*call, [&](Value value) { is_read[value.id] = true; });
      for (const Value result : call->results) {
        if (result.id >= 0) makers_[result.id] = &*call;
      }
      if (tracer.block_of(*call) == kNone) outside.push_back(&*call);
    }
    std::for_each(outside.rbegin(), outside.rend(), [&](const auto* call) { append(*call); });
  }

  Trace ordered;

 private:
  void append(Trace::Call call) {
    for_each_operand(call, [&](Value& value) { value = computed(value); });
    for (Value& result : call.results) {
      if (tracer_.block_of(result) == kNone) continue;
      ordered.values.push_back(tracer_.spec(result));
      result = of_block_[result.id] = {static_cast<int>(ordered.values.size()) - 1};
    }
    ordered.calls.push_back(std::move(call));
  }

  Value computed(Value value) {
    const int block = tracer_.block_of(value);
    if (block == kNone) return value;
    if (std::exchange(block_, block) != block) of_block_.clear();
    if (!of_block_.contains(value.id)) append(*makers_[value.id]);
    return of_block_.at(value.id);
  }

  const Tracer& tracer_;
  std::vector<const Trace::Call*> makers_;  ///< By value.
  int block_ = kNone;
  std::map<int, Value> of_block_;
};

}  // namespace

Trace in_block_order(Tracer tracer) {
  if (!tracer.has_blocks()) return std::move(tracer.trace);
  return std::move(BlockOrder(tracer).ordered);
}

std::vector<Values> released_by_call(const Trace& trace) {
  std::vector<bool> is_read_later = results_of(trace);
  std::vector<Values> released(trace.calls.size());
  for (size_t index = released.size(); index-- > 0;) {
    const auto visit = [&](Value value) {
      if (value.id < 0 || is_read_later[value.id]) return;
      is_read_later[value.id] = true;
      released[index].push_back(value);
    };
    std::ranges::for_each(trace.calls[index].results, visit);
    for_each_operand(trace.calls[index], visit);
  }
  return released;
}

}  // namespace halograd::internal
