#include "runtime/program/reversal.h"

#include <algorithm>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::internal {

Reversal::Reversal(Tracer& tracer, size_t first_call, const Values& sources, VjpOfCall vjp)
    : tracer_(tracer), first_call_(first_call), vjp_(vjp) {
  for (const Value source : sources) {
    if (source.id >= 0) moving_.insert(source.id);
  }
}

void Reversal::run(const Values& results, const Values& cotangents) {
  const std::vector<Trace::Call> calls(tracer_.trace.calls.begin() + static_cast<long>(first_call_),
                                       tracer_.trace.calls.end());
  const auto moves = [&](const ArgumentOf<Value>& argument) {
    return std::ranges::any_of(argument.tensors,
                               [&](Value value) { return moving_.contains(value.id); });
  };
  for (const Trace::Call& call : calls) {
    if (std::ranges::none_of(call.arguments, moves)) continue;
    for (const Value result : call.results) {
      if (result.id >= 0 && is_floating(tracer_.spec(result).dtype)) moving_.insert(result.id);
    }
  }
  for (size_t output = 0; output < results.size(); ++output)
    add(results[output], cotangents[output]);
  std::for_each(calls.rbegin(), calls.rend(), [&](const Trace::Call& call) { reverse(call); });
}

Value Reversal::take(Value source) { return std::exchange(gradients_[source.id], {}); }

void Reversal::add(Value to, Value gradient) {
  if (gradient.id < 0 || !moving_.contains(to.id)) return;
  Value& total = gradients_[to.id];
  const Tracer::InBlock in_block(tracer_, tracer_.block_of(to));
  if (total.id >= 0) {
    total = tracer_.call("add", {total, gradient})[0];
  } else {
    // A gradient leaves its block at once, while the block's other values are at hand.
    const int from = tracer_.block_of(gradient);
    total = from == kNone || from == tracer_.block() ? gradient : tracer_.alias(gradient);
  }
}

void Reversal::reverse(const Trace::Call& call) {
  Values cotangents;
  for (const Value result : call.results) cotangents.push_back(gradients_[result.id]);
  if (std::ranges::all_of(cotangents, [](Value value) { return value.id < 0; })) return;
  const Tracer::InBlock in_block(tracer_, tracer_.block_of(call));
  if (call.is_view()) return add(call.arguments[0].tensors[0], reverse_view(call, cotangents[0]));

  const BoundCall bound(find_op(call.op), tracer_.specs(call.arguments));
  SlotFlags wanted = wanted_gradients(bound, {});
  for (size_t index = 0; index < call.arguments.size(); ++index) {
    for (size_t entry = 0; entry < call.arguments[index].tensors.size(); ++entry) {
      const bool moves = moving_.contains(call.arguments[index].tensors[entry].id);
      if (moves && !wanted[index][entry]) {
        fail(call.op, bound.op.parameters[index].name,
             "the op has no derivative with respect to it", ErrorKind::Unsupported);
      }
      wanted[index][entry] = moves;
    }
  }
  const std::vector<Values> found = vjp_(tracer_, call, cotangents, wanted);
  for (size_t index = 0; index < found.size(); ++index) {
    for (size_t entry = 0; entry < found[index].size(); ++entry)
      add(call.arguments[index].tensors[entry], found[index][entry]);
  }
}

Value Reversal::reverse_view(const Trace::Call& view, Value gradient) {
  const TensorSpec source = tracer_.spec(view.arguments[0].tensors[0]);
  if (view.kind == Trace::Kind::Reshape) return tracer_.reshape(gradient, source.shape);
  if (view.kind == Trace::Kind::Permute) {
    Sizes inverse(source.shape.size());
    for (size_t dim = 0; dim < inverse.size(); ++dim)
      inverse[view.arguments[1].numbers[dim].integer()] = static_cast<int64_t>(dim);
    return tracer_.permute(gradient, inverse);
  }
  if (view.kind != Trace::Kind::Narrow) return tracer_.sum_to(gradient, source);

  const int64_t dim = view.arguments[1].numbers[0].integer();
  const Sym& start = view.arguments[2].numbers[0];
  const Sym end = apply(Primitive::Add, start, view.arguments[3].numbers[0]);
  const auto zeros = [&](const Sym& length) {
    TensorSpec part = source;
    part.shape[dim] = length;
    return tracer_.full(part, 0.0);
  };
  const Values parts{zeros(start), gradient, zeros(apply(Primitive::Sub, source.shape[dim], end))};
  return tracer_.call("cat", {parts, dim})[0];
}

Values pull_back(Tracer& tracer, const Values& results, const Values& cotangents,
                 const Values& sources, Reversal::VjpOfCall vjp) {
  Reversal reversal(tracer, 0, sources, vjp);
  reversal.run(results, cotangents);
  Values gradients;
  for (const Value source : sources) gradients.push_back(reversal.take(source));
  return gradients;
}

}  // namespace halograd::internal
