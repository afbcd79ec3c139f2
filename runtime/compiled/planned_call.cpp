#include "runtime/compiled/planned_call.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/frame.h"

namespace halograd::internal {
namespace {

Sym number_of(const NumberCode& code, const SizedViews& sized) {
  if (code.kind == NumberCode::Kind::Real) return sized.values[code.formula];
  const int64_t integer = code.formula == kNone ? code.integer : sized.integer(code.formula);
  return code.kind == NumberCode::Kind::Bool ? Sym(integer != 0) : Sym(integer);
}

int64_t bits_of(const Sym& number) {
  return number.is_real() ? std::bit_cast<int64_t>(number.real()) : number.integer();
}

enum class Sharing : uint8_t { None, Same, Some };

Sharing sharing(const Operand& a, const Operand& b) {
  const int64_t distance = b.address.offset - a.address.offset;
  if (a.address.buffer != b.address.buffer || distance + b.layout->low >= a.layout->high ||
      distance + b.layout->high <= a.layout->low)
    return Sharing::None;
  return distance == 0 && *a.layout == *b.layout ? Sharing::Same : Sharing::Some;
}

class CallPlanner {
 public:
  CallPlanner(Plan& plan, const CallCode& code, const SizedViews& sized)
      : plan_(plan), code_(code), sized_(sized) {}

  void plan_a_copy() {
    const Operand from = next(code_.reads[0].view);
    const Operand to = next(code_.writes[0].view);
    const bool waits = sharing(sized_.operands[code_.reads[0].view],
                               sized_.operands[code_.writes[0].view]) != Sharing::None;
    plan_copy(plan_, route(to, waits), from);
    deliver();
  }

  OperandArguments read_arguments() {
    OperandArguments arguments;
    for (const ArgumentCode& code : code_.arguments) {
      ArgumentOf<Operand>& argument = arguments.emplace_back();
      argument.given = code.given;
      for (const NumberCode& number : code.numbers)
        argument.numbers.push_back(number_of(number, sized_));
      if (code.view != kNone) argument.tensors = {next(code.view)};
      if (code.dtype != kNone) argument.dtype = static_cast<DType>(code.dtype);
    }
    return arguments;
  }

  void plan_op(const BoundCall& call, OperandArguments arguments) {
    std::vector<PlacedView> reads = code_.reads;
    for (size_t index = 0; index < arguments.size(); ++index) {
      if (const int view = code_.arguments[index].view; view != kNone) {
        reads.push_back({slot_of_parameter(*call.variant, index), view});
      } else if (!call.arguments[index].tensors.empty()) {
        arguments[index].tensors = {constant(arguments[index].numbers[0])};
      }
    }
    {
      const Plan::Scope scope(plan_);
      Frame(plan_, call, call.entries[0], arguments).check_indices(code_.is_vjp);
    }
    Frame frame(plan_, call, call.entries[0], arguments);
    for (const auto& [slot, view] : code_.reads) frame.set(slot, next(view));
    std::vector<int> wanted;
    wanted.reserve(code_.writes.size());
    for (const PlacedView& write : code_.writes) wanted.push_back(write.slot);
    const Steps& program = code_.is_vjp ? call.variant->vjp : call.variant->forward;
    const std::vector<const Step*> steps = needed_steps(program, wanted);
    for (const PlacedView& write : code_.writes) {
      const bool waits = std::ranges::any_of(
          reads, [&](const PlacedView& read) { return spoils(*call.variant, steps, write, read); });
      const Operand destination = next(write.view);
      if (to_sizes(call.entries[0].shape(call.variant->slots[write.slot])) !=
          destination.layout->shape)
        fail(call.op.name, "its result", "has another shape than was traced", ErrorKind::Internal);
      frame.set(write.slot, route(destination, waits));
    }
    frame.compute(program, wanted);
    deliver();
  }

 private:
  Operand next(int view) { return {{buffers_++}, sized_.operands[view].layout}; }

  Operand constant(const Sym& number) {
    const int64_t bits = bits_of(number);
    const Address address = plan_.add_constant(sizeof bits);
    std::memcpy(plan_.constant_at(address), &bits, sizeof bits);
    return {address, make_layout(dtype_of_number(number), {}, {})};
  }

  /// Whether a kernel could read what the write has replaced.
  [[nodiscard]] bool spoils(const Variant& variant, const std::vector<const Step*>& steps,
                            const PlacedView& write, const PlacedView& read) const {
    const Sharing shared = sharing(sized_.operands[write.view], sized_.operands[read.view]);
    if (shared == Sharing::None || std::ranges::none_of(steps, [&](const Step* step) {
          return std::ranges::count(step->reads, read.slot) != 0;
        }))
      return false;
    if (shared == Sharing::Some || steps.size() != 1) return true;
    const bool lines_up =
        std::ranges::equal(variant.slots[write.slot].shape, variant.slots[read.slot].shape, {},
                           &Term::axes, &Term::axes);
    const Step& step = *steps[0];
    return step.base != read.slot && !(lines_up && !step.forms.empty() && step.forms[0].in_place &&
                                       step.writes.size() == code_.writes.size());
  }

  Operand route(const Operand& destination, bool waits) {
    if (!waits) return destination;
    const TensorLayout& layout = *destination.layout;
    return waiting_.emplace_back(destination, plan_.add_temporary(dense_like(layout, layout.dtype)))
        .second;
  }

  void deliver() {
    for (const auto& [destination, result] : waiting_) plan_copy(plan_, destination, result);
  }

  Plan& plan_;
  const CallCode& code_;
  const SizedViews& sized_;
  int buffers_ = 0;
  std::vector<std::pair<Operand, Operand>> waiting_;
};

}  // namespace

SizedViews::SizedViews(const ProgramCode& code, std::span<const int64_t> symbols)
    : values(evaluate(code.formulas, symbols)) {
  const auto integers = [&](const std::vector<int>& formulas) {
    Sizes sizes;
    sizes.reserve(formulas.size());
    for (const int formula : formulas) sizes.push_back(integer(formula));
    return sizes;
  };
  operands.reserve(code.views.size());
  for (const ViewCode& view : code.views) {
    operands.push_back(
        {{view.buffer, integer(view.offset) * static_cast<int64_t>(element_size(view.dtype))},
         checked_layout("program", view.dtype, integers(view.shape), integers(view.strides))});
  }
}

int64_t SizedViews::integer(int formula) const {
  if (!(std::abs(values[formula]) < 0x1p53))
    fail("program", "its sizes", "are beyond 2^53", ErrorKind::Unsupported);
  return static_cast<int64_t>(values[formula]);
}

PlannedCall::PlannedCall(const LoadedOp* op, const CallCode& code, const SizedViews& sized)
    : plan_(op == nullptr ? std::string_view("copy") : op->name, views_of(code).size()) {
  CallPlanner planner(plan_, code, sized);
  if (op == nullptr) {
    planner.plan_a_copy();
    return;
  }
  const OperandArguments arguments = planner.read_arguments();
  const BoundCall& call =
      call_.emplace(*op, map_tensors<TensorSpec>(arguments, [](const Operand& given) {
        const Sizes& shape = given.layout->shape;
        return TensorSpec{given.layout->dtype, {shape.begin(), shape.end()}};
      }));
  try {
    planner.plan_op(call, arguments);
  } catch (const std::overflow_error&) {
    refuse_overflow(*op);
  }
}

std::vector<int64_t> PlannedCall::key(const CallCode& code, const SizedViews& sized) {
  std::vector<int64_t> words{code.op, code.is_vjp ? 1 : 0, std::ssize(code.reads),
                             std::ssize(code.writes)};
  for (const ArgumentCode& argument : code.arguments) {
    words.insert(words.end(), {argument.given ? 1 : 0, argument.view == kNone ? 0 : 1,
                               argument.dtype, std::ssize(argument.numbers)});
    for (const NumberCode& number : argument.numbers)
      words.insert(words.end(), {static_cast<int>(number.kind), bits_of(number_of(number, sized))});
  }
  for (const auto* placed : {&code.reads, &code.writes}) {
    for (const PlacedView& each : *placed) words.push_back(each.slot);
  }
  for (const int view : views_of(code)) {
    const TensorLayout& layout = *sized.operands[view].layout;
    words.insert(words.end(), {static_cast<int>(layout.dtype), std::ssize(layout.shape)});
    words.insert(words.end(), layout.shape.begin(), layout.shape.end());
    words.insert(words.end(), layout.strides.begin(), layout.strides.end());
    for (const PlacedView& write : code.writes)
      words.push_back(static_cast<int>(sharing(sized.operands[write.view], sized.operands[view])));
  }
  return words;
}

}  // namespace halograd::internal
