#include "runtime/plan/frame.h"

#include <algorithm>

#include <map>
#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"
#include "runtime/plan/blocks.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/planner.h"
#include "runtime/plan/transfer.h"

namespace halograd::internal {
namespace {

Operand broadcast_to(const Operand& operand, const Sizes& shape) {
  const TensorLayout& layout = *operand.layout;
  if (layout.shape == shape) return operand;
  return {operand.address,
          make_layout(layout.dtype, shape, expanded_strides(layout, shape).value_or(Sizes()))};
}

/// A copy in `dtype` that is broadcast wherever the operand is.
Operand converted(Plan& plan, const Operand& operand, DType dtype) {
  const TensorLayout& layout = *operand.layout;
  Sizes distinct = layout.shape;
  for (size_t dim = 0; dim < distinct.size(); ++dim) {
    if (layout.strides[dim] == 0) distinct[dim] = std::min<int64_t>(distinct[dim], 1);
  }
  const Operand source{operand.address, make_layout(layout.dtype, distinct, layout.strides)};
  const Operand copy = plan.add_temporary(dense_like(*source.layout, dtype));
  plan_copy(plan, copy, source);
  return broadcast_to(copy, layout.shape);
}

bool holds_all_of(DType wider, DType dtype) {
  if (!is_floating(wider)) return promote(wider, dtype) == wider;
  return dtype == wider || element_size(dtype) == 1;
}

/// Whether one of the steps reads the slot before any writes it.
bool is_read_first(std::span<const Step* const> steps, int slot) {
  for (const Step* step : steps) {
    if (std::ranges::count(step->writes, slot) != 0) return false;
    if (std::ranges::count(step->reads, slot) != 0) return true;
  }
  return false;
}

/// An index that is expanded need be checked only once.
void skip_repeats(Geometry& geometry, const Step& check) {
  const Variant& variant = *geometry.call.variant;
  const Node& worst = variant.nodes[variant.slots[check.writes[0]].value];
  if (check.reads.size() != 1 || check.forms.empty() || check.forms[0].lookups != 0 ||
      !worst.is<ir::Reduce>() || worst.primitive() != Primitive::Max ||
      std::ranges::any_of(check.forms[0].loops, &Loop::ordered))
    return;
  for (const int dim : geometry.dims_of(variant.slots[check.reads[0]].axes())) {
    if (geometry.extents[dim] > 1 && geometry.stride(check.reads[0], dim) == 0)
      geometry.narrow(dim, 0, 1);
  }
}

/// Reads what a check's kernel has found.
class Verdict final : public Instruction {
 public:
  Verdict(const Plan& plan, Address code, Complaint complaint)
      : is_deferred_(plan.is_on_device()),
        code_(code),
        complaint_(std::make_shared<const Complaint>(std::move(complaint))) {}

  void run(const RunState& state) const override {
    if (is_deferred_) return DeviceScope::innermost().add_verdict(state.at(code_), complaint_);
    const int64_t code = *reinterpret_cast<const int64_t*>(state.at(code_));
    if (code > 0) throw complaint_->error(code);
  }

 private:
  bool is_deferred_;
  Address code_;
  std::shared_ptr<const Complaint> complaint_;
};

/// Leaves it to the device to read, and to fail the front end's next wait.
class AssertedVerdict final : public Instruction {
 public:
  AssertedVerdict(Address code, Address holds, Complaint complaint)
      : code_(code), holds_(holds), complaint_(std::move(complaint)) {}

  void run(const RunState& state) const override {
    DeviceScope::innermost().assert_verdict(state.at(code_), state.at(holds_), complaint_);
  }

 private:
  Address code_;
  Address holds_;
  Complaint complaint_;
};

void plan_verdict(Plan& plan, const Operand& code, Complaint complaint) {
  if (plan.device() != Device::Kind::Cuda || cuda_front_end() == nullptr)
    return plan.add(std::make_unique<Verdict>(plan, code.address, std::move(complaint)));
  const Plan::Scope scope(plan);
  const Operand holds = plan.add_temporary(make_layout(DType::Bool, {}, {}));
  plan_library_op(plan, "le", {code, plan_constant(plan, 0, DType::I64, {})}, holds);
  plan.add(std::make_unique<AssertedVerdict>(code.address, holds.address, std::move(complaint)));
}

}  // namespace

void plan_library_op(Plan& plan, std::string_view name, const OperandArguments& arguments,
                     const Operand& output) {
  const BoundCall call(twin_of(find_library_op(name), plan.device()),
                       map_tensors<TensorSpec>(arguments, [](const Operand& given) {
                         const Sizes& shape = given.layout->shape;
                         return TensorSpec{given.layout->dtype, {shape.begin(), shape.end()}};
                       }));
  const Plan::Scope scope(plan);
  Frame frame(plan, call, call.entries[0], arguments);
  frame.set(call.output_slots[0], output);
  frame.compute(call.variant->forward, call.output_slots);
}

Frame::Frame(Plan& plan, const BoundCall& call, const Binding& entry,
             const OperandArguments& arguments)
    : plan_(plan), call_(call), entry_(entry), operands_(call.variant->slots.size()) {
  for (int slot = 0; slot < static_cast<int>(operands_.size()); ++slot) {
    const Slot& input = slot_at(slot);
    if (entry.input(input) == nullptr) continue;
    const bool list = call.op.parameters[input.parameter].list;
    set(slot, arguments[input.parameter].tensors[list ? entry.entry() : 0]);
  }
}

Sizes Frame::full_shape(int slot) const {
  Sizes shape = to_sizes(entry_.shape(slot_at(slot)));
  // Blocked programs never store all of a temporary.
  if (slot_at(slot).role != Role::Temporary) checked_numel(call_.op.name, shape);
  return shape;
}

void Frame::set(int slot, const Operand& operand) {
  const Slot& info = slot_at(slot);
  if (info.joined_along != kNone) {
    const TensorLayout& whole = *operand.layout;
    const int64_t start =
        whole.strides[entry_.joined_dim(info)] * call_.joined_offset(info, entry_).integer();
    operands_[slot] = {operand.address + start * static_cast<int64_t>(element_size(whole.dtype)),
                       make_layout(whole.dtype, full_shape(slot), whole.strides)};
  } else {
    operands_[slot] = info.broadcasts ? broadcast_to(operand, full_shape(slot)) : operand;
  }
}

SharedLayout Frame::layout(int slot, const Sizes& shape) const {
  checked_numel(call_.op.name, shape);
  const Slot& info = slot_at(slot);
  int model = info.layout_like;
  while (model != kNone && !operands_[model].defined()) model = slot_at(model).layout_like;
  std::vector<const TensorLayout*> models;
  if (model != kNone && operands_[model].layout->shape.size() == shape.size())
    models.push_back(operands_[model].layout.get());
  // Where the model is broadcast, tensors of the same shape have a say.
  for (size_t other = 0; other < operands_.size() && model != kNone; ++other) {
    if (operands_[other].defined() && operands_[other].layout->shape == shape &&
        call_.variant->slots[other].axes() == info.axes()) {
      models.push_back(operands_[other].layout.get());
    }
  }
  return make_layout(call_.dtype_of(info, entry_), shape, strides_like(shape, models));
}

void Frame::prepare_read(int slot) {
  const Slot& info = slot_at(slot);
  Operand& operand = operands_[slot];
  if (!operand.defined()) {
    if (info.role == Role::Output)
      fail(call_.op.name, info.name, "this output is needed, but missing");
    const DType dtype =
        info.type == ValueType::Real ? compute_dtype(call_.dtype) : call_.dtype_of(info, entry_);
    operand = plan_constant(plan_, info.fill, dtype, full_shape(slot));
    return;
  }
  if (on_read) on_read(info, operand);
  // ATen rounds to the common dtype first, although it then computes in a wider one.
  const DType wide = compute_dtype(call_.dtype);
  const bool rounds = call_.dtype != wide && !holds_all_of(call_.dtype, operand.layout->dtype) &&
                      call_.rounds_first(info);
  if (plan_.is_on_device() && info.parameter != kNone && call_.is_number(info) &&
      operand.address.buffer == kNumbersBuffer) {
    const DType dtype = rounds ? call_.dtype : wide;
    operand = {plan_device_number(plan_, operand, dtype),
               make_layout(dtype, operand.layout->shape, operand.layout->strides)};
  } else if (rounds) {
    operand = converted(plan_, operand, call_.dtype);
  }
}

/// Whether the step is a copy, or a product with a number that is 1 in this call, as add's alpha.
bool Frame::passes_on(const Step& step) const {
  if (step.forms.empty()) return true;
  const std::vector<Node>& nodes = call_.variant->nodes;
  if (!prefers_views || step.writes.size() != 1 || step.reads.size() != 1) return false;
  const Node& value = nodes[slot_at(step.writes[0]).value];
  return value.primitive() == Primitive::Mul && value.is<ir::Map>() &&
         nodes[value.args[0]].uniform && nodes[value.args[1]].is<ir::Load>() &&
         entry_.evaluate(value.args[0]).real() == 1;
}

/// A gradient that merely repeats the incoming one shares its memory.
Operand Frame::alias_for(const Step& step, const Geometry& geometry) const {
  const Slot& to = slot_at(step.writes[0]);
  if (to.role != Role::Gradient || operands_[step.writes[0]].defined() || step.reads.empty())
    return {};
  const Slot& from = slot_at(step.reads[0]);
  const Operand& incoming = operands_[step.reads[0]];
  if (from.role != Role::Cotangent || incoming.layout->dtype != call_.dtype_of(to, entry_) ||
      !plan_.is_given(incoming.address) || !passes_on(step)) {
    return {};
  }
  const Sizes shape = full_shape(step.writes[0]);
  if (to.axes() == from.axes() && incoming.layout->shape == shape)
    return prefers_views || !incoming.layout->repeats ? incoming : Operand();
  if (!prefers_views || to.axes() == from.axes()) return {};
  Sizes strides;
  for (const std::vector<DimRef>& parts : entry_.placement(to)) {
    if (parts.size() != 1 || parts[0].axis == kNone) return {};
    strides.push_back(geometry.stride(step.reads[0], geometry.index_of(parts[0])));
  }
  return {incoming.address, make_layout(incoming.layout->dtype, shape, std::move(strides))};
}

void Frame::place_result(Geometry& geometry, int slot) {
  Operand& operand = operands_[slot];
  if (!operand.defined()) {
    const SharedLayout own = layout(slot, full_shape(slot));
    if (memory_for) operand = memory_for(slot, own);
    if (!operand.defined()) operand = plan_.add_temporary(own);
  }
  geometry.place(slot, operand);
}

void Frame::compute(const Steps& program, const std::vector<int>& wanted,
                    const std::vector<int>& known) {
  const std::vector<const Step*> steps = needed_steps(program, wanted, known);
  if (steps.empty()) return;
  Geometry geometry(call_, entry_);
  for (const Step* step : steps) {
    for (const int slot : step->reads) {
      if (slot_at(slot).role == Role::Temporary && std::ranges::count(known, slot) == 0) continue;
      prepare_read(slot);
      geometry.place(slot, operands_[slot]);
    }
  }
  if (&program == &call_.variant->check && steps.size() == 1) skip_repeats(geometry, *steps[0]);
  std::map<int, Cuts> cuts;
  for (auto first = steps.begin(); first != steps.end();) {
    const Step& step = **first;
    if (step.blocked == 0) {
      if (const Operand alias = alias_for(step, geometry); alias.defined()) {
        operands_[step.writes[0]] = alias;
      } else {
        for (const int slot : step.writes) place_result(geometry, slot);
        plan_step(plan_, geometry, step);
      }
      ++first;
      continue;
    }
    const auto end = std::find_if(first, steps.end(),
                                  [&](const Step* other) { return other->phase != step.phase; });
    const std::vector<const Step*> phase(first, end);
    for (const Step* each : phase) {
      for (const int slot : each->writes) {
        if (slot_at(slot).role != Role::Temporary || operands_[slot].defined() ||
            is_read_first({end, steps.end()}, slot))
          place_result(geometry, slot);
      }
    }
    if (!cuts.contains(step.blocks_of)) cuts[step.blocks_of] = choose_cuts(geometry, phase);
    plan_blocks(plan_, geometry, phase, cuts[step.blocks_of]);
    first = end;
  }
}

void Frame::check_indices(bool for_derivative) {
  for (const IndexCheck& check : call_.variant->index_checks) {
    if (for_derivative && !is_checked_again(check)) continue;
    if (check.when != kNone && entry_.evaluate(check.when).integer() == 0) continue;
    compute(call_.variant->check, {check.slot});
    std::string range;
    if (check.limit != kNone) {
      const std::string limit = entry_.evaluate(check.limit).text();
      range = "[" + (check.wraps ? "-" + limit : "0") + ", " + limit + ")";
    }
    plan_verdict(plan_, operands_[check.slot],
                 {call_.op.name, check.argument, check.message, range});
  }
}

}  // namespace halograd::internal
