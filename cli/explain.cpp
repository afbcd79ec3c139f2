#include "cli/explain.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "cli/formula.h"
#include "runtime/base/errors.h"
#include "runtime/plan/frame.h"

namespace halograd::cli {
namespace {

using namespace internal;
using Lines = std::vector<std::string>;

template <class Range, class Show>
std::string listed(const Range& entries, Show show) {
  const std::string text = bracketed(entries, show, ", ");
  return text.substr(1, text.size() - 2);
}

class VariantExplainer {
 public:
  VariantExplainer(const LoadedOp& op, const Variant& variant, std::ostream& out)
      : op_(op), variant_(variant), out_(out) {}

  void print() const {
    if (!op_.selectors.empty()) {
      out_ << "\nwith";
      for (size_t at = 0; at < op_.selectors.size(); ++at) {
        const Parameter& selector = op_.parameters[op_.selectors[at]];
        const int value = variant_.selection[at];
        out_ << ' ' << selector.name << '='
             << (selector.kind != ParameterKind::Flag ? std::to_string(value)
                 : value != 0                         ? "true"
                                                      : "false");
      }
      out_ << '\n';
    }
    section("inputs", inputs());
    section("computed sizes", size_lines(op_, variant_, axes_in_use()));
    section("forward", formulas({Role::Output, Role::NewState}));
    section("saved for backward", saved());
    section("backward (VJP)", formulas({Role::Gradient}));
    section("forward mode (JVP)", formulas({Role::OutputTangent}));
    section("composite rules", rules());
    section("index check kernels", kernels(variant_.check));
    section("forward kernels", kernels(variant_.forward));
    section("VJP kernels", kernels(variant_.vjp));
    section("JVP kernels", kernels(variant_.jvp));
  }

 private:
  void section(const char* title, const Lines& lines) const {
    if (lines.empty()) return;
    out_ << '\n' << title << ":\n";
    for (const std::string& line : lines) out_ << "  " << line << '\n';
  }

  template <class Range>
  [[nodiscard]] std::string names(const Range& slots) const {
    return listed(slots, [&](int slot) { return variant_.slots[slot].name; });
  }

  [[nodiscard]] AxisSet axes_in_use() const {
    AxisSet used = 0;
    for (const Slot& slot : variant_.slots) used |= slot.axes();
    for (const Node& node : variant_.nodes) used |= node.axes;
    return used;
  }

  [[nodiscard]] Lines inputs() const {
    Lines lines;
    for (size_t slot = 0; slot < variant_.slots.size(); ++slot) {
      const Slot& info = variant_.slots[slot];
      if (info.parameter == kNone) continue;
      std::string line = slot_text(variant_, static_cast<int>(slot));
      if (op_.parameters[info.parameter].optional) line += ", or else " + Sym(info.fill).text();
      if (info.broadcasts) line += ", broadcasts";
      if (!info.differentiable && op_.vjp != Source::None) line += ", no derivative";
      lines.push_back(line);
    }
    return lines;
  }

  [[nodiscard]] Lines formulas(std::initializer_list<Role> roles) const {
    std::vector<int> slots;
    for (const Role role : roles) {
      for (const int slot : variant_.slots_of(role)) {
        if (variant_.slots[slot].value != kNone) slots.push_back(slot);
      }
    }
    return formula_lines(op_, variant_, slots);
  }

  [[nodiscard]] Lines saved() const {
    if (op_.vjp == Source::Composite) return {"what each call in its rule saves"};
    Lines lines;
    for (const int gradient : variant_.slots_of(Role::Gradient)) {
      std::vector<const Step*> steps = needed_steps(variant_.vjp, {gradient});
      for (const Step& step : variant_.check) steps.push_back(&step);
      std::set<int> read;
      for (const Step* step : steps) read.insert(step->reads.begin(), step->reads.end());
      std::erase_if(read, [&](int slot) { return variant_.slots[slot].role > Role::Output; });
      lines.push_back("for " + variant_.slots[gradient].name + ": " +
                      (read.empty() ? "nothing" : names(read)));
    }
    return lines;
  }

  [[nodiscard]] std::string rule_text(const RuleValue& value) const {
    const auto number = [&](NodeId id) { return scalar_text(op_, variant_, id); };
    std::string text = "None";
    if (value.kind == RuleValue::Kind::Parameter) {
      text = op_.parameters[value.index].name;
    } else if (value.kind == RuleValue::Kind::Slot) {
      text = variant_.slots[value.index].name;
    } else if (value.kind == RuleValue::Kind::Result) {
      text = "r" + std::to_string(value.index);
      if (value.output > 0) text += "[" + std::to_string(value.output) + "]";
    } else if (value.kind == RuleValue::Kind::Numbers) {
      text = value.numbers.size() == 1 ? number(value.numbers[0])
                                       : bracketed(value.numbers, number, ", ");
      if (value.length != kNone) text += "[:" + number(value.length) + "]";
    }
    return value.transposed ? text + ".t()" : text;
  }

  [[nodiscard]] Lines rules() const {
    Lines lines;
    for (const RuleCall& call : variant_.calls) {
      lines.push_back("r" + std::to_string(lines.size()) + " = " + call.op + "(" +
                      listed(call.args, [&](const RuleValue& value) { return rule_text(value); }) +
                      ")");
    }
    for (const Rule& rule : variant_.rules)
      lines.push_back(variant_.slots[rule.slot].name + " = " + rule_text(rule.value));
    return lines;
  }

  [[nodiscard]] Lines kernels(const Steps& program) const {
    Lines lines;
    for (const Step& step : program) {
      const std::string title =
          names(step.writes) + (step.reads.empty() ? "" : " from " + names(step.reads));
      if (step.forms.empty())
        lines.push_back(title + (step.sorts == kNone ? ": a copy" : ": a sort"));
      for (const Kernel& kernel : step.forms) {
        lines.push_back(title + ": " + kernel.pattern + loops_text(kernel));
        const auto entry = std::find_if(kernel.entries.begin(), kernel.entries.end(),
                                        [](int index) { return index != kNone; });
        if (entry == kernel.entries.end()) continue;
        std::istringstream nest(op_.file->loop_nests[*entry]);
        for (std::string line; std::getline(nest, line);) lines.push_back("    " + line);
      }
    }
    return lines;
  }

  [[nodiscard]] std::string loops_text(const Kernel& kernel) const {
    if (kernel.loops.empty()) return "";
    const auto axis_name = [&](int axis) { return variant_.axes[axis].name; };
    return ", innermost first over " + listed(kernel.loops, [&](const Loop& loop) {
             return bracketed(members(loop.axes), axis_name);
           });
  }

  const LoadedOp& op_;
  const Variant& variant_;
  std::ostream& out_;
};

}  // namespace

const char* source_name(Source source) {
  constexpr std::array kNames = {"-", "derived", "halide", "explicit", "composite"};
  return kNames.at(static_cast<size_t>(source));
}

std::string dtypes_text(const Op& op) {
  std::string text;
  for (const DType dtype : op.dtypes())
    text.append(text.empty() ? "" : " ").append(dtype_name(dtype));
  return text;
}

std::string explanation(const LoadedOp& op) {
  std::ostringstream out;
  out << Op(op).signature() << "\ndtypes: " << dtypes_text(Op(op)) << '\n';
  if (op.vjp == Source::None) {
    out << "It has no derivative.\n";
  } else {
    out << "vjp: " << source_name(op.vjp) << "\njvp: " << source_name(op.jvp) << '\n';
  }
  for (const Variant& variant : op.variants) VariantExplainer(op, variant, out).print();
  return out.str();
}

}  // namespace halograd::cli
