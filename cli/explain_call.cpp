#include "cli/explain_call.h"

#include <iomanip>
#include <sstream>

#include "runtime/call/execute.h"
#include "runtime/call/residuals.h"
#include "runtime/plan/plan_log.h"
#include "runtime/program/composite.h"
#include "runtime/tensor/strided.h"

namespace halograd::cli {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace): it is all about plans.

std::string bytes_text(int64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1000 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  std::ostringstream text;
  text << std::setprecision(3) << value << ' ' << kUnits.at(unit);
  return text.str();
}

Arguments without_data(const tuner::CallSpec& spec) {
  Arguments arguments(spec.arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const ArgumentOf<TensorSpec>& given = spec.arguments[index];
    for (size_t entry = 0; entry < given.tensors.size(); ++entry) {
      const TensorSpec& tensor = given.tensors[entry];
      const Sizes shape = to_sizes(tensor.shape);
      // Such a tensor is read while the call is planned.
      arguments[index].tensors.push_back(
          spec.op.loaded().items[index] != 0
              ? Tensor::full(shape, 1, tensor.dtype)
              : Tensor::borrow(nullptr, shape, spec.strides[index][entry], tensor.dtype));
    }
    if (given.tensors.empty()) arguments[index].numbers = given.numbers;
    arguments[index].dtype = given.dtype;
    arguments[index].given = given.given;
  }
  return arguments;
}

class CallExplainer {
 public:
  CallExplainer(PreparedCall& prepared, std::ostream& out)
      : prepared_(prepared), call_(prepared.call), variant_(*call_.variant), out_(out) {}

  void print(bool with_backward) {
    if (call_.is_composite()) {
      out_ << "forward: it calls";
      for (const Trace::Call& each : trace_forward(call_).calls) out_ << ' ' << each.op;
      out_ << '\n';
      return;
    }
    Flags wanted;
    std::vector<int> gradients;
    for (const PreparedCall::Place& place : prepared_.places) {
      wanted.push_back(with_backward && prepared_.has_derivative && place.differentiable);
      if (wanted[wanted.size() - 1] && place.entry == 0)
        gradients.push_back(variant_.derived(Role::Gradient, place.slot));
    }
    const std::vector<SharedLayout> outputs = output_layouts(prepared_);
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (outputs[output] != nullptr) results_[call_.output_slots[output]] = outputs[output];
    }
    const std::vector<SharedLayout> residuals = residual_layouts(prepared_, wanted);
    for (size_t index = 0; index < residuals.size(); ++index) {
      if (residuals[index] == nullptr) continue;
      results_[kept_.emplace_back(variant_.residuals[index].slot)] = residuals[index];
    }
    std::vector<int> written = variant_.slots_of(Role::NewState);
    for (const auto& [slot, layout] : results_) written.push_back(slot);
    print_pass("forward", variant_.forward, written, {});
    if (gradients.empty()) return;
    print_saved(wanted);
    if (call_.op.vjp == Source::Composite) {
      out_ << "backward: it calls other ops\n";
    } else {
      print_pass("backward", variant_.vjp, gradients, kept_);
    }
  }

 private:
  [[nodiscard]] std::string slot_text(int slot) const {
    const Slot& info = variant_.slots[slot];
    if (info.role != Role::Temporary) return info.name;
    std::string axes;
    for (const Term& term : info.shape) {
      for (const int axis : term.axes) axes += (axes.empty() ? "" : ",") + variant_.axes[axis].name;
    }
    return info.name + "[" + axes + "]";
  }

  void print_saved(std::span<const bool> wanted) {
    out_ << "saved for backward:";
    for (const int slot : saved_slots(call_, by_slot(prepared_, wanted)))
      out_ << ' ' << slot_text(slot);
    for (const int slot : kept_)
      out_ << ' ' << slot_text(slot) << " (" << bytes_text(results_[slot]->high) << ')';
    out_ << '\n';
  }

  /// Of a list of tensors, it shows the first.
  void print_pass(const char* title, const Steps& program, const std::vector<int>& wanted,
                  const std::vector<int>& known) {
    PlanLog log;  // NOLINT(misc-const-correctness): planning fills it.
    Plan plan(call_.op.name, 1 + prepared_.places.size() + 1, &call_);
    const Address elsewhere = CallPlan::argument(prepared_.places.size());
    Frame frame(plan, call_, call_.entries[0], prepared_.operands());
    for (const auto& [slot, layout] : results_) {
      frame.set(slot, {elsewhere, layout});
      const int cotangent = variant_.derived(Role::Cotangent, slot);
      if (cotangent != kNone) frame.set(cotangent, {elsewhere, layout});
    }
    frame.compute(program, wanted, known);

    out_ << title << (log.entries.empty() ? ": no kernel, at most a copy\n" : ":\n");
    std::vector<std::pair<std::string, int>> lines;
    for (const PlanLog::Entry& entry : log.entries) {
      const std::string line = entry.kernel == nullptr ? blocks_text(entry) : kernel_text(entry);
      if (lines.empty() || lines.back().first != line) lines.emplace_back(line, 0);
      ++lines.back().second;
    }
    for (const auto& [line, times] : lines)
      out_ << "  " << line << (times > 1 ? ", " + std::to_string(times) + " times" : "") << '\n';
  }

  [[nodiscard]] std::string blocks_text(const PlanLog::Entry& entry) const {
    std::string text = "streamed in blocks of " + bytes_text(entry.bytes);
    for (const Cut& cut : entry.cuts) {
      text += ", " + variant_.axes[cut.dim.axis].name + " by " + std::to_string(cut.length) +
              " of " + std::to_string(cut.extent);
      if (cut.bands.empty()) continue;
      text += " with at most " +
              std::to_string(std::ranges::max(cut.bands, {}, &Band::width).width) +
              " unmasked columns";
    }
    return text + ":";
  }

  [[nodiscard]] std::string kernel_text(const PlanLog::Entry& entry) const {
    std::string text = entry.is_in_block ? "  " : "";
    if (entry.op != &call_.op) return text + entry.op->name + " of partial results";
    for (const Buffer& buffer : entry.kernel->buffers) {
      if (buffer.written) text += slot_text(buffer.slot) + " ";
    }
    text.back() = ':';
    text += " " + entry.kernel->pattern + ", " + bytes_text(entry.bytes);
    if (entry.copied_bytes > 0) text += ", and " + bytes_text(entry.copied_bytes) + " copied";
    if (entry.kernel->pattern == "fallback")
      text += "  <- warning: no pattern fits, so this is slow";
    return text;
  }

  PreparedCall& prepared_;
  const BoundCall& call_;
  const Variant& variant_;
  std::ostream& out_;
  std::map<int, SharedLayout> results_;  ///< By slot: the outputs and the residuals.
  std::vector<int> kept_;
};

}  // namespace

std::string explanation(const tuner::CallSpec& spec, Device device) {
  const Arguments arguments = without_data(spec);
  PreparedCall prepared(Request(tuner::on_device(spec.op, device).loaded(), arguments));
  std::ostringstream out;
  out << spec.text << '\n';
  CallExplainer(prepared, out).print(!spec.forward_only);
  return out.str();
}

}  // namespace halograd::cli
