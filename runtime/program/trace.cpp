// Prints and runs programs.
#include <algorithm>
#include <sstream>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/call/shorthands.h"
#include "runtime/device/devices.h"
#include "runtime/program/block_order.h"
#include "runtime/program/composite.h"
#include "runtime/tensor/strided.h"

namespace halograd {
namespace internal {
namespace {

Arguments with_tensors(const TraceArguments& arguments, const Tensors& values) {
  return map_tensors<Tensor>(arguments, [&](Value value) { return values[value.id]; });
}

Tensor full(const Arguments& arguments) {
  const Tensor number = tensor_of(arguments[1].numbers[0])
                            .to(arguments[2].dtype.value_or(DType::F32))
                            .to(default_device());
  const Sizes shape = to_sizes(arguments[0].numbers);
  return shape.empty() ? number : number.expand(shape).contiguous();
}

Tensors run_call(const Trace::Call& call, const Arguments& arguments) {
  const auto self = [&] { return arguments[0].tensors[0]; };
  const auto sizes = [&](size_t index) { return to_sizes(arguments[index].numbers); };
  switch (call.kind) {
    case Trace::Kind::Op:
      return Op::find(call.op)(arguments);
    case Trace::Kind::Full:
      return {full(arguments)};
    case Trace::Kind::Permute:
      return {self().permute(sizes(1))};
    case Trace::Kind::Reshape:
      return {self().reshape(sizes(1))};
    case Trace::Kind::Expand:
      return {self().expand(sizes(1))};
    case Trace::Kind::Narrow:
      return {self().narrow(sizes(1)[0], sizes(2)[0], sizes(3)[0])};
    case Trace::Kind::Convert:
      return {self().to(arguments[1].dtype.value_or(DType::F32))};
    default:
      fail("trace", call.op, "only a front end runs its VJP as one call", ErrorKind::Unsupported);
  }
}

/// Where a trace on these tensors makes its constants.
Device device_of(const Tensors& values) {
  Device device = default_device();
  for (const Tensor& value : values) {
    if (!value.defined()) continue;
    device = value.device();
    if (!is_cpu(device)) break;
  }
  return device;
}

void assign(Tensors& values, const std::vector<Values>& ids, const Slots& tensors) {
  for (size_t slot = 0; slot < std::min(ids.size(), tensors.size()); ++slot) {
    for (size_t entry = 0; entry < std::min(ids[slot].size(), tensors[slot].size()); ++entry) {
      if (ids[slot][entry].id >= 0) values[ids[slot][entry].id] = tensors[slot][entry];
    }
  }
}

Slots collect(const Tensors& values, const std::vector<Values>& ids) {
  Slots slots;
  for (const Values& slot : ids) {
    Tensors& tensors = slots.emplace_back();
    for (const Value value : slot) tensors.push_back(value.id < 0 ? Tensor() : values[value.id]);
  }
  return slots;
}

std::string value_text(Value value) {
  return value.id < 0 ? "None" : "%" + std::to_string(value.id);
}

std::string argument_text(const ArgumentOf<Value>& argument, bool is_list) {
  if (argument.dtype) return dtype_name(*argument.dtype);
  if (argument.tensors.size() == 1) return value_text(argument.tensors[0]);
  if (!argument.tensors.empty()) return bracketed(argument.tensors, value_text, ", ");
  if (!is_list) return argument.numbers.empty() ? "None" : argument.numbers[0].text();
  return bracketed(argument.numbers, [](const Sym& number) { return number.text(); }, ", ");
}

bool takes_list(const Trace::Call& call, size_t argument) {
  if (call.kind == Trace::Kind::Full) return argument == 0;
  if (call.is_view()) return call.kind != Trace::Kind::Narrow;
  return find_op(call.op).parameters[argument].kind == ParameterKind::Integers;
}

}  // namespace

Tensors run_with_tangents(const Trace& trace, const Slots& inputs, const Slots& tangents) {
  Tensors values(trace.values.size());
  Tensors derivatives(trace.values.size());
  assign(values, trace.inputs, inputs);
  assign(derivatives, trace.inputs, tangents);
  const UseDevice device(device_of(values));
  for (const Trace::Call& call : trace.calls) {
    const Arguments arguments = with_tensors(call.arguments, values);
    Slots outputs;
    std::vector<Values> results;
    results.reserve(call.results.size());
    for (const Tensor& output : run_call(call, arguments)) outputs.push_back({output});
    for (const Value result : call.results) results.push_back({result});
    assign(values, results, outputs);

    const Arguments moved = with_tensors(call.arguments, derivatives);
    Slots given;
    bool any_given = false;
    for (const Argument& argument : moved) {
      given.push_back(argument.tensors);
      // What has no elements moves nothing, even where its statistics are NaN.
      for (const Tensor& tangent : argument.tensors)
        any_given |= tangent.defined() && tangent.numel() > 0;
    }
    const bool any_real = std::any_of(call.results.begin(), call.results.end(), [&](Value result) {
      return result.id >= 0 && is_floating(trace.values[result.id].dtype);
    });
    if (!any_given || !any_real) continue;
    assign(derivatives, results,
           call.is_view() ? Slots{run_call(call, moved)}
                          : Op::find(call.op).jvp(arguments, outputs, given));
  }
  Tensors results;
  results.reserve(trace.results.size());
  for (const Values& slot : trace.results) {
    if (slot[0].id < 0 || !is_floating(trace.values[slot[0].id].dtype)) {
      results.emplace_back();
      continue;
    }
    const Tensor& value = values[slot[0].id];
    const Tensor& tangent = derivatives[slot[0].id];
    results.push_back(
        tangent.defined() ? tangent : Tensor::zeros(value.shape(), value.dtype(), value.device()));
  }
  return results;
}

}  // namespace internal

Slots Trace::run(const Slots& input_tensors, const Slots& output_tensors,
                 const Slots& grad_output_tensors) const {
  Tensors tensors(values.size());
  internal::assign(tensors, inputs, input_tensors);
  internal::assign(tensors, outputs, output_tensors);
  internal::assign(tensors, grad_outputs, grad_output_tensors);
  const Device device = internal::device_of(tensors);
  const UseDevice in_use(device);
  for (size_t id = 0; id < tensors.size(); ++id) {
    if (!tensors[id].defined() || internal::spec_of(tensors[id]) == values[id]) continue;
    internal::fail(
        "trace", "%" + std::to_string(id),
        "was traced as " + values[id].text() + ", but is " + internal::spec_of(tensors[id]).text());
  }
  for (const std::vector<Value>& slot : grad_outputs) {
    for (const Value value : slot) {
      if (tensors[value.id].defined()) continue;
      tensors[value.id] =
          Tensor::zeros(internal::to_sizes(values[value.id].shape), values[value.id].dtype, device);
    }
  }

  const std::vector<internal::Values> released = internal::released_by_call(*this);
  for (size_t index = 0; index < calls.size(); ++index) {
    const Call& call = calls[index];
    const Arguments arguments = internal::map_tensors<Tensor>(call.arguments, [&](Value value) {
      if (!tensors[value.id].defined())
        internal::fail("trace", internal::value_text(value), "is needed, but missing");
      return tensors[value.id];
    });
    internal::assign(tensors, {call.results}, {internal::run_call(call, arguments)});
    for (const Value value : released[index]) tensors[value.id] = {};
  }
  return internal::collect(tensors, results);
}

std::string Trace::text() const {
  using internal::value_text;
  std::ostringstream text;
  const auto declare = [&](const char* kind, const std::vector<std::vector<Value>>& slots) {
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      for (const Value value : slots[slot]) {
        text << value_text(value) << ": " << values[value.id].text() << " = " << kind << " " << slot
             << '\n';
      }
    }
  };
  declare("argument", inputs);
  declare("output", outputs);
  declare("gradient of output", grad_outputs);
  for (const Call& call : calls) {
    const char* separator = "";
    for (const Value result : call.results) {
      text << std::exchange(separator, ", ")
           << (result.id < 0 ? "_" : value_text(result) + ": " + values[result.id].text());
    }
    text << " = " << call.op << '(';
    for (size_t index = 0; index < call.arguments.size(); ++index) {
      text << (index == 0 ? "" : ", ")
           << internal::argument_text(call.arguments[index], internal::takes_list(call, index));
    }
    text << ")\n";
  }
  text << "return "
       << internal::bracketed(
              results, [](const auto& slot) { return internal::bracketed(slot, value_text, ", "); },
              ", ")
       << '\n';
  return text.str();
}

}  // namespace halograd
