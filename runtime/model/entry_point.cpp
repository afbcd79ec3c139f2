#include "runtime/model/entry_point.h"

#include "runtime/base/c_calls.h"
#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"

namespace halograd::internal {
namespace {

using PortKind = PortCode::Kind;

/// Past this many, plans and detours start afresh.
constexpr size_t kMostRemembered = 4096;

std::span<const int64_t> extents_of(const hg_tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

char* start_of(const hg_tensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

bool has_dtype(const hg_tensor& tensor, DType dtype) {
  const hg_dtype own = c_dtype(dtype);
  return tensor.dtype.code == own.code && tensor.dtype.bits == own.bits && tensor.dtype.lanes == 1;
}

bool has_elements(const hg_tensor& tensor) {
  return std::ranges::count(extents_of(tensor), 0) == 0;
}

std::string text_of(const hg_tensor& tensor) {
  const auto* dtype =
      std::ranges::find_if(kAllDTypes, [&](DType each) { return has_dtype(tensor, each); });
  return (dtype == kAllDTypes.end() ? "an unknown dtype" : dtype_name(*dtype)) +
         shape_text({tensor.shape, tensor.shape + tensor.ndim});
}

bool is_row_major(const hg_tensor& tensor) {
  if (tensor.strides == nullptr || !has_elements(tensor)) return true;
  int64_t expected = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; expected *= tensor.shape[dim--]) {
    if (tensor.shape[dim] != 1 && tensor.strides[dim] != expected) return false;
  }
  return true;
}

/// From its lowest byte to just past its highest.
std::pair<double, double> reach_of(const hg_tensor& tensor) {
  const double bytes = tensor.dtype.bits / 8.0;
  auto low = static_cast<double>(reinterpret_cast<uintptr_t>(start_of(tensor)));
  double high = low + bytes;
  double dense = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; dense *= static_cast<double>(tensor.shape[dim--])) {
    const double stride =
        tensor.strides == nullptr ? dense : static_cast<double>(tensor.strides[dim]);
    (stride < 0 ? low : high) += stride * static_cast<double>(tensor.shape[dim] - 1) * bytes;
  }
  return {low, high};
}

bool may_meet(const hg_tensor& a, const hg_tensor& b) {
  return has_elements(a) && has_elements(b) && reach_of(a).first < reach_of(b).second &&
         reach_of(b).first < reach_of(a).second;
}

void run_detour(const Plan& plan, char* callers, char* dense) {
  InlineVector<char*, 8> buffers(plan.buffer_count());
  buffers[0] = callers;
  buffers[1] = dense;
  plan.run(buffers);
}

bool writes_input(const TraceCode& trace, int input) {
  return std::ranges::count(trace.written_inputs, input) != 0;
}

}  // namespace

EntryPoint::EntryPoint(std::string function, const ModelCode& model,
                       std::span<const TraceCode> traces)
    : name(std::move(function)), model_(model), traces_(traces) {
  std::vector<const LoadedOp*> ops;
  ops.reserve(model.ops.size());
  for (const std::string& op : model.ops) ops.push_back(&find_library_op(op));
  for (const TraceCode& trace : traces) programs_.emplace_back(trace.program, ops);
}

std::string EntryPoint::name_of(PortCode port) const {
  const std::string index = "[" + std::to_string(port.index) + "]";
  if (port.kind == PortKind::Output) return "outputs" + index;
  return "inputs" + index + " (" + model_.input_names[port.index] + ")";
}

void EntryPoint::check_count(const char* argument, size_t given, size_t needed) const {
  if (given == needed) return;
  fail(name, argument, "must be " + std::to_string(needed) + ", not " + std::to_string(given));
}

void EntryPoint::check(PortCode port, const hg_tensor& tensor) const {
  if (tensor.device.device_type != HG_CPU)
    fail(name, name_of(port), "is not on the CPU", ErrorKind::Unsupported);
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank)
    fail(name, name_of(port), "must have 0 to 64 dimensions");
  if (tensor.shape == nullptr && tensor.ndim != 0)
    fail(name, name_of(port), "has a shape that is NULL");
  if (std::ranges::any_of(extents_of(tensor), [](int64_t extent) { return extent < 0; }))
    fail(name, name_of(port), "has a negative extent");
}

std::string EntryPoint::misfit(const TraceCode& trace, CallersTensors inputs,
                               Sizes& symbols) const {
  symbols.clear();
  for (const auto& [input, dim, scale, offset] : trace.symbols)
    symbols.push_back(dim < inputs[input].ndim ? (inputs[input].shape[dim] - offset) / scale : 2);
  const std::vector<double> values = evaluate(trace.program.formulas, symbols);
  for (size_t index = 0; index < trace.ports.size(); ++index) {
    const PortCode port = trace.ports[index];
    if (port.kind != PortKind::Input) continue;
    const ViewCode& view = trace.program.views[trace.program.ports[index]];
    const hg_tensor& given = inputs[port.index];
    const auto is_equal = [&](int formula, int64_t extent) {
      return values[formula] == static_cast<double>(extent);
    };
    if (has_dtype(given, view.dtype) && std::ranges::equal(view.shape, extents_of(given), is_equal))
      continue;
    const auto show = [&](int formula) {
      return std::to_string(static_cast<uint64_t>(values[formula]));
    };
    return name_of(port) + ": must be " + dtype_name(view.dtype) + bracketed(view.shape, show) +
           ", not " + text_of(given);
  }
  for (const GuardCode& guard : trace.guards) {
    if (values[guard.formula] == 0)
      return "inputs: " + bracketed(inputs, text_of, ", ") + " must have " + guard.text;
  }
  return {};
}

EntryPoint::Planned& EntryPoint::planned_for(CallersTensors inputs) {
  key_.clear();
  for (int index = 0; index < std::ssize(inputs); ++index) {
    const hg_tensor& input = inputs[index];
    check({PortKind::Input, index}, input);
    key_.insert(key_.end(), {input.dtype.code, input.dtype.bits, input.dtype.lanes, input.ndim});
    key_.insert(key_.end(), input.shape, input.shape + input.ndim);
  }
  if (const auto found = by_inputs_.find(key_); found != by_inputs_.end()) return found->second;
  std::string why;
  for (size_t index = 0; index < traces_.size(); ++index) {
    Sizes symbols;
    why = misfit(traces_[index], inputs, symbols);
    if (!why.empty()) continue;
    Planned planned{&traces_[index], programs_[index].sized(symbols)};
    for (size_t port = 0; port < planned.trace->ports.size(); ++port) {
      if (planned.trace->ports[port].kind == PortKind::Output)
        planned.outputs.push_back(planned.program->layouts[port]);
    }
    if (by_inputs_.size() == kMostRemembered) by_inputs_.clear();
    return by_inputs_[key_] = std::move(planned);
  }
  throw Error(ErrorKind::InvalidArgument, name + ": " + why);
}

void EntryPoint::check_outputs(const Planned& planned, CallersTensors inputs,
                               CallersTensors outputs) const {
  check_count("output_count", outputs.size(), planned.outputs.size());
  const auto check_apart = [&](PortCode port, const hg_tensor& written) {
    for (const CallersTensors others : {inputs, outputs}) {
      for (const hg_tensor& other : others) {
        if (&other != &written && may_meet(other, written))
          fail(name, name_of(port), "is written, but shares memory with another tensor");
      }
    }
  };
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const hg_tensor& output = outputs[index];
    const TensorLayout& needed = *planned.outputs[index];
    check({PortKind::Output, index}, output);
    if (has_dtype(output, needed.dtype) && std::ranges::equal(extents_of(output), needed.shape))
      continue;
    fail(name, name_of({PortKind::Output, index}),
         std::string("must be ") + dtype_name(needed.dtype) + shape_text(needed.shape) + ", not " +
             text_of(output));
  }
  for (const PortCode port : planned.trace->ports) {
    if (port.kind == PortKind::State) continue;
    const hg_tensor& tensor = (port.kind == PortKind::Input ? inputs : outputs)[port.index];
    if (tensor.data == nullptr && has_elements(tensor)) fail(name, name_of(port), "has no data");
  }
  for (int index = 0; index < std::ssize(outputs); ++index)
    check_apart({PortKind::Output, index}, outputs[index]);
  for (const int index : planned.trace->written_inputs)
    check_apart({PortKind::Input, index}, inputs[index]);
}

EntryPoint::Detour* EntryPoint::detour_for(PortCode port, const hg_tensor& tensor,
                                           const SharedLayout& dense) {
  if (is_row_major(tensor)) return nullptr;
  key_.assign({static_cast<int>(port.kind), port.index});
  key_.insert(key_.end(), tensor.shape, tensor.shape + tensor.ndim);
  key_.insert(key_.end(), tensor.strides, tensor.strides + tensor.ndim);
  if (const auto found = detours_.find(key_); found != detours_.end()) return &found->second;
  const Operand callers{
      {0}, checked_layout(name, dense->dtype, dense->shape, {tensor.strides, dense->shape.size()})};
  Detour detour{allocate_owned(dense->high), std::make_unique<Plan>(name, 2)};
  if (detour.memory == nullptr) throw std::bad_alloc();
  plan_copy(*detour.in, {{1}, dense}, callers);
  if (!callers.layout->repeats)
    plan_copy(*(detour.out = std::make_unique<Plan>(name, 2)), callers, {{1}, dense});
  return &(detours_[key_] = std::move(detour));
}

void EntryPoint::run(ModelMemory& memory, CallersTensors inputs, CallersTensors outputs) {
  constexpr size_t kMostDetours = 64;
  if (traces_.empty())
    fail(name, "model", "was exported with no optimizer", ErrorKind::Unsupported);
  const auto takes = std::ranges::count(traces_[0].ports, PortKind::Input, &PortCode::kind);
  check_count("input_count", inputs.size(), takes);
  Planned& planned = planned_for(inputs);
  check_outputs(planned, inputs, outputs);
  const SizedProgram& program = *planned.program;
  if (program.arena_bytes > memory.arena_bytes) {
    memory.arena_bytes = 0;
    memory.arena.reset();
    memory.arena = allocate_owned(program.arena_bytes);
    if (memory.arena == nullptr) throw std::bad_alloc();
    memory.arena_bytes = program.arena_bytes;
  }
  memory.workspace.settle(false);
  const UseScratch scratch(memory.workspace.scratch());

  if (detours_.size() > kMostDetours) detours_.clear();
  const std::vector<PortCode>& ports = planned.trace->ports;
  const auto tensor_at = [&](PortCode port) -> const hg_tensor& {
    return (port.kind == PortKind::Input ? inputs : outputs)[port.index];
  };
  const auto is_written = [&](PortCode port) {
    return port.kind == PortKind::Output || writes_input(*planned.trace, port.index);
  };
  ports_.resize(ports.size());
  taken_.assign(ports.size(), nullptr);
  for (size_t index = 0; index < ports.size(); ++index) {
    const PortCode port = ports[index];
    if (port.kind == PortKind::State) {
      ports_[index] = memory.state.data(port.index);
      continue;
    }
    ports_[index] = start_of(tensor_at(port));
    const Detour* detour = taken_[index] =
        detour_for(port, tensor_at(port), program.layouts[index]);
    if (detour == nullptr) continue;
    if (is_written(port) && detour->out == nullptr)
      fail(name, name_of(port), "is written, but repeats elements");
    if (port.kind == PortKind::Input) run_detour(*detour->in, ports_[index], detour->memory.get());
    ports_[index] = detour->memory.get();
  }
  for (const int port : planned.trace->repacked)
    memory.kept.expire(ports_[port], ports_[port] + program.layouts[port]->high);
  program.run(ports_, memory.arena.get(), &memory.kept);
  for (size_t index = 0; index < ports.size(); ++index) {
    if (taken_[index] != nullptr && is_written(ports[index]))
      run_detour(*taken_[index]->out, start_of(tensor_at(ports[index])), ports_[index]);
  }
  if (std::exchange(planned.is_new, false)) memory.workspace.settle(true);
}

void EntryPoint::infer(CallersTensors inputs, std::span<hg_layout> outputs) {
  check_count("input_count", inputs.size(), model_.input_names.size());
  const Planned& planned = planned_for(inputs);
  check_count("output_count", outputs.size(), planned.outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const TensorLayout& layout = *planned.outputs[index];
    outputs[index] = {
        {HG_CPU, 0}, c_dtype(layout.dtype), static_cast<int32_t>(layout.shape.size())};
    std::ranges::copy(layout.shape, outputs[index].shape);
    std::ranges::copy(layout.strides, outputs[index].strides);
  }
}

}  // namespace halograd::internal
