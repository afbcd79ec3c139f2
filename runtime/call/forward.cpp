// The forward pass, and the rules for what it writes.
#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/base/profile.h"
#include "runtime/call/deliveries.h"
#include "runtime/call/execute.h"
#include "runtime/plan/copy.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

const std::string& output_name(const BoundCall& call, size_t output) {
  return call.variant->slots[call.output_slots[output]].name;
}

/// Sets a flag for each of the request's tensors and then for each destination: whether its result
/// must wait in a temporary, since a kernel could else read what the call has overwritten.
class Overlaps {
 public:
  Overlaps(const PreparedCall& prepared, const Request& request, PlanKey& key)
      : prepared_(prepared), deferred_(key.flags) {
    const Steps& program = prepared.call.variant->forward;
    const bool elementwise =
        program.size() == 1 && !program[0].forms.empty() && program[0].forms[0].in_place;
    alone_ = elementwise && program[0].writes.size() == 1 && prepared.call.list_length == 1;
    const int base =
        program.size() == 1 && prepared.call.list_length == 1 ? program[0].base : kNone;
    for (size_t index = 0; index < request.tensors.size(); ++index) {
      const PreparedCall::Place& place = prepared.places[index];
      add(request.tensors[index], place.read, place.written);
      const bool is_base = base != kNone && place.slot == base;
      if (is_base) base_ = index;
      deferred_.push_back(place.read && place.written && !elementwise && !is_base);
    }
    for (const Tensor* destination : key.extras) {
      add(destination, false, true);
      deferred_.push_back(false);
    }
  }

  void find() {
    std::ranges::sort(spans_, std::less(), &Span::low);
    for (const Span* a = spans_.begin(); a != spans_.end(); ++a) {
      for (const Span* b = a + 1; b != spans_.end() && std::less()(b->low, a->high); ++b) {
        if (a->written && b->written) check_apart(*a, *b);
        const bool may_share = alone_ || a->index == base_ || b->index == base_;
        if (may_share && !(a->read && b->read && !alone_) && same_elements(*a->tensor, *b->tensor))
          continue;
        deferred_[a->index] |= a->written && b->read;
        deferred_[b->index] |= b->written && a->read;
      }
    }
  }

 private:
  struct Span {
    const char* low;
    const char* high;
    const Tensor* tensor;
    size_t index;
    bool read;
    bool written;
  };

  void add(const Tensor* tensor, bool read, bool written) {
    if (tensor == nullptr || !(read || written)) return;
    const TensorBody& body = tensor->body();
    if (body.data == nullptr || body.layout->numel == 0) return;
    spans_.push_back({body.data + body.layout->low, body.data + body.layout->high, tensor,
                      deferred_.size(), read, written});
  }

  void check_apart(const Span& a, const Span& b) const {
    if (!collide(*a.tensor, *b.tensor)) return;
    const BoundCall& call = prepared_.call;
    const size_t index = std::max(a.index, b.index);
    const size_t count = prepared_.places.size();
    fail(call.op.name,
         index < count ? call.variant->slots[prepared_.places[index].slot].name
                       : output_name(call, index - count),
         kCollides);
  }

  const PreparedCall& prepared_;
  Flags& deferred_;
  bool alone_ = false;
  std::optional<size_t> base_;  ///< The tensor that the result is an update of.
  InlineVector<Span, 8> spans_;
};

class ForwardPlanner {
 public:
  ForwardPlanner(const PreparedCall& prepared, const PlanKey& key, CallPlan& plan,
                 const OperandArguments& arguments)
      : prepared_(prepared), call_(prepared.call), key_(key), plan_(plan), arguments_(arguments) {}

  void plan() {
    plan_checks(plan_, call_, arguments_, false);
    std::vector<std::pair<int, Operand>> shared;
    std::vector<std::vector<std::pair<int, Operand>>> by_entry(call_.list_length);
    const std::vector<SharedLayout> layouts = output_layouts(prepared_);
    for (size_t output = 0; output < layouts.size(); ++output) {
      const int slot = call_.output_slots[output];
      if (key_.pass == Pass::Forward) {
        if (layouts[output]) shared.emplace_back(slot, plan_.new_result(output, layouts[output]));
      } else if (key_.extras[output] != nullptr) {
        shared.emplace_back(slot,
                            route(slot, plan_.extra(output), prepared_.places.size() + output));
      }
    }
    const size_t first_residual = key_.pass == Pass::Forward ? 0 : layouts.size();
    for (size_t extra = first_residual; extra < key_.extras.size(); ++extra) {
      if (key_.extras[extra] != nullptr)
        shared.emplace_back(call_.variant->residuals[extra - first_residual].slot,
                            plan_.extra(extra));
    }
    for (size_t index = 0; index < prepared_.places.size(); ++index) {
      const PreparedCall::Place& place = prepared_.places[index];
      if (!place.written) continue;
      (call_.op.parameters[place.parameter].list ? by_entry[place.entry] : shared)
          .emplace_back(call_.variant->derived(Role::NewState, place.slot),
                        route(place.slot, arguments_[place.parameter].tensors[place.entry], index));
    }
    for (const Binding& entry : call_.entries) {
      const Plan::Scope scope(plan_);
      Frame frame = plan_.frame(entry, arguments_);
      std::vector<int> wanted;
      for (const auto* writes : {&shared, &by_entry[entry.entry()]}) {
        for (const auto& [slot, operand] : *writes) {
          frame.set(slot, operand);
          wanted.push_back(slot);
        }
      }
      frame.compute(call_.variant->forward, wanted);
    }
    for (const auto& [destination, result] : deferred_) plan_copy(plan_, destination, result);
  }

 private:
  /// What kernels write instead of `destination`.
  Operand route(int slot, const Operand& destination, size_t flag) {
    const std::string& name = call_.variant->slots[slot].name;
    const TensorLayout& layout = *destination.layout;
    if (layout.repeats) fail(call_.op.name, name, "is written, but repeats elements");
    plan_.needs_data(name, destination, "has no data");
    if (!key_.flags[flag]) return destination;
    return deferred_
        .emplace_back(destination, plan_.add_temporary(dense_like(layout, layout.dtype)))
        .second;
  }

  const PreparedCall& prepared_;
  const BoundCall& call_;
  const PlanKey& key_;
  CallPlan& plan_;
  const OperandArguments& arguments_;
  std::vector<std::pair<Operand, Operand>> deferred_;
};

void run_forward(PreparedCall& prepared, const Request& request, PlanKey& key,
                 std::span<Tensor> results, BeforeKernels before_kernels,
                 std::span<const Tensor> residuals) {
  const OpTimer timer(prepared.call.op.name);
  const bool writes = prepared.writes_states || !key.extras.empty();
  if (writes) Overlaps(prepared, request, key).find();
  key.add(residuals);
  const auto fill = [&](CallPlan& plan, const OperandArguments& arguments) {
    ForwardPlanner(prepared, key, plan, arguments).plan();
  };
  const auto plan = prepared.plan(key, results.size(), fill);
  plan->make_results(request.device, key, results);
  if (before_kernels != nullptr) before_kernels(prepared, request, results, residuals);
  plan->run(request, key, results);
  if (!writes) return;
  for (size_t index = 0; index < request.tensors.size(); ++index) {
    if (prepared.places[index].written) ++request.tensors[index]->body().storage().version;
  }
  for (const Tensor* destination : key.extras) {
    if (destination != nullptr) ++destination->body().storage().version;
  }
}

}  // namespace

void plan_checks(CallPlan& plan, const BoundCall& call, const OperandArguments& arguments,
                 bool for_derivative) {
  if (call.variant->index_checks.empty()) return;
  for (const Binding& entry : call.entries) {
    const Plan::Scope scope(plan);
    plan.frame(entry, arguments).check_indices(for_derivative);
  }
}

std::vector<SharedLayout> output_layouts(const PreparedCall& prepared) {
  const BoundCall& call = prepared.call;
  Plan unused(call.op.name, 0);
  const Frame frame(unused, call, call.entries[0], prepared.operands());
  std::vector<SharedLayout> layouts(call.outputs.size());
  for (size_t output = 0; output < layouts.size(); ++output) {
    if (const auto& spec = call.outputs[output]) {
      layouts[output] = frame.layout(call.output_slots[output], to_sizes(spec->shape));
    }
  }
  return layouts;
}

void check_per_output(const BoundCall& call, Device device, std::span<const Tensor> tensors,
                      const char* prefix) {
  const auto same = [](const Sym& expected, int64_t found) { return expected.integer() == found; };
  for (size_t output = 0; output < tensors.size(); ++output) {
    if (!tensors[output].defined()) continue;
    if (!can_serve_on(tensors[output], device))
      refuse_device(call.op.name, prefix + output_name(call, output), tensors[output], "the call",
                    device);
    const TensorLayout& layout = layout_of(tensors[output]);
    const std::optional<TensorSpec>& spec = call.outputs[output];
    if (spec && spec->dtype == layout.dtype && std::ranges::equal(spec->shape, layout.shape, same))
      continue;
    fail(call.op.name, prefix + output_name(call, output),
         spec ? "must be " + spec->text() + ", not " + spec_of(tensors[output]).text()
              : "is given, but that output is masked off");
  }
}

void forward(PreparedCall& prepared, const Request& request, std::span<Tensor> results,
             BeforeKernels before_kernels, std::span<const Tensor> residuals) {
  PlanKey key(Pass::Forward);
  run_forward(prepared, request, key, results, before_kernels, residuals);
}

void forward_into(PreparedCall& prepared, const Request& request,
                  std::span<const Tensor> destinations, std::span<const Tensor> residuals) {
  check_per_output(prepared.call, request.device, destinations, "");
  PlanKey key(Pass::ForwardInto);
  key.add(destinations);
  run_forward(prepared, request, key, {}, nullptr, residuals);
}

}  // namespace halograd::internal
