// Builds, prints and runs traces.
#include <algorithm>
#include <sstream>
#include <utility>

#include "runtime/core/errors.h"
#include "runtime/core/shorthands.h"
#include "runtime/core/strided.h"
#include "runtime/device/devices.h"
#include "runtime/tape/composite.h"

namespace halograd {
namespace internal {
namespace {

Arguments with_tensors(const TraceArguments& arguments, const Tensors& values) {
  return map_tensors<Tensor>(arguments, [&](Value value) { return values[value.id]; });
}

Tensors run_call(const std::string& op, const Arguments& arguments) {
  if (op == "full") {
    const Tensor number = tensor_of(arguments[1].numbers[0])
                              .to(arguments[2].dtype.value_or(DType::F32))
                              .to(default_device());
    const Sizes shape = to_sizes(arguments[0].numbers);
    return {shape.empty() ? number : number.expand(shape).contiguous()};
  }
  const auto self = [&] { return arguments[0].tensors[0]; };
  const auto sizes = [&](size_t index) { return to_sizes(arguments[index].numbers); };
  if (op == "permute") return {self().permute(sizes(1))};
  if (op == "reshape") return {self().reshape(sizes(1))};
  if (op == "expand") return {self().expand(sizes(1))};
  if (op == "narrow") return {self().narrow(sizes(1)[0], sizes(2)[0], sizes(3)[0])};
  if (op == "_to_copy") return {self().to(arguments[1].dtype.value_or(DType::F32))};
  return Op::find(op)(arguments);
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

/// For each value, the last call that reads it; past the end for results.
std::vector<size_t> last_uses(const Trace& trace) {
  std::vector<size_t> last(trace.values.size());
  for (size_t index = 0; index < trace.calls.size(); ++index) {
    for (const ArgumentOf<Value>& argument : trace.calls[index].arguments) {
      for (const Value value : argument.tensors) last[value.id] = index;
    }
  }
  for (const Values& slot : trace.results) {
    for (const Value value : slot) {
      if (value.id >= 0) last[value.id] = trace.calls.size();
    }
  }
  return last;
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

bool takes_list(const std::string& op, size_t argument) {
  if (op == "full") return argument == 0;
  if (op == "narrow" || op == "_to_copy") return false;
  if (op == "permute" || op == "reshape" || op == "expand") return true;
  return find_op(op).parameters[argument].kind == ParameterKind::Integers;
}

}  // namespace

Value Tracer::input(TensorSpec spec) {
  trace.values.push_back(std::move(spec));
  return {static_cast<int>(trace.values.size()) - 1};
}

SpecArguments Tracer::specs(const TraceArguments& arguments) const {
  return map_tensors<TensorSpec>(arguments, [&](Value value) { return spec(value); });
}

Values Tracer::call(const LoadedOp& op, TraceArguments arguments) {
  const BoundCall bound(op, specs(arguments));
  Values results;
  for (const std::optional<TensorSpec>& output : bound.outputs)
    results.push_back(output ? input(*output) : Value{});
  trace.calls.push_back({unambiguous_name(op), std::move(arguments), results});
  return results;
}

Value Tracer::view(const std::string& op, TraceArguments arguments, TensorSpec result) {
  const Value value = input(std::move(result));
  trace.calls.push_back({op, std::move(arguments), {value}});
  return value;
}

Value Tracer::permute(Value value, const Sizes& dims) {
  if (std::is_sorted(dims.begin(), dims.end())) return value;
  TensorSpec result{spec(value).dtype};
  for (const int64_t dim : dims) result.shape.push_back(spec(value).shape[dim]);
  return view("permute", {value, dims}, result);
}

Value Tracer::reshape(Value value, const std::vector<Sym>& shape) {
  return spec(value).shape == shape ? value
                                    : view("reshape", {value, shape}, {spec(value).dtype, shape});
}

Value Tracer::expand(Value value, const std::vector<Sym>& shape) {
  return spec(value).shape == shape ? value
                                    : view("expand", {value, shape}, {spec(value).dtype, shape});
}

Value Tracer::narrow(Value value, int dim, const Sym& start, const Sym& length) {
  TensorSpec result = spec(value);
  result.shape[dim] = length;
  return view("narrow", {value, dim, std::vector{start}, std::vector{length}}, result);
}

Value Tracer::convert(Value value, DType dtype) {
  return spec(value).dtype == dtype ? value
                                    : view("_to_copy", {value, dtype}, {dtype, spec(value).shape});
}

Value Tracer::full(const TensorSpec& result, const Sym& number) {
  return view("full", {result.shape, std::vector{number}, result.dtype}, result);
}

Value Tracer::sum_to(Value value, const TensorSpec& target) {
  // A symbolic extent counts as other than 1.
  const std::vector<Sym> shape = spec(value).shape;
  const size_t added = shape.size() - target.shape.size();
  Sizes dims;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim < added || (target.shape[dim - added] == Sym(1) && shape[dim] != Sym(1)))
      dims.push_back(static_cast<int64_t>(dim));
  }
  if (!dims.empty()) value = reshape(call("sum", {value, dims})[0], target.shape);
  return convert(value, target.dtype);
}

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
    for (const Tensor& output : run_call(call.op, arguments)) outputs.push_back({output});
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
           is_view(call.op) ? Slots{run_call(call.op, moved)}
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

  const std::vector<size_t> last_use = internal::last_uses(*this);
  for (size_t index = 0; index < calls.size(); ++index) {
    const Call& call = calls[index];
    const Arguments arguments = internal::map_tensors<Tensor>(call.arguments, [&](Value value) {
      if (!tensors[value.id].defined())
        internal::fail("trace", internal::value_text(value), "is needed, but missing");
      return tensors[value.id];
    });
    for (const ArgumentOf<Value>& argument : call.arguments) {
      for (const Value value : argument.tensors) {
        if (last_use[value.id] == index) tensors[value.id] = {};
      }
    }
    internal::assign(tensors, {call.results}, {internal::run_call(call.op, arguments)});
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
           << internal::argument_text(call.arguments[index], internal::takes_list(call.op, index));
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
