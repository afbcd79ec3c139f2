#include "cli/formula.h"

#include <map>
#include <utility>

#include "halograd/sym.h"

namespace halograd::cli {
namespace {

using namespace internal;
using P = Primitive;

enum Precedence : uint8_t { kOr, kAnd, kComparison, kSum, kProduct, kPrefix, kAtom };

struct Text {
  std::string text;
  Precedence precedence = kAtom;
};

std::string joined(const std::vector<std::string>& parts, const std::string& separator = ", ") {
  std::string text;
  for (const std::string& part : parts) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

std::string axis_names(const Variant& variant, const std::vector<int>& axes,
                       const std::string& separator = ", ") {
  std::vector<std::string> names;
  names.reserve(axes.size());
  for (const int axis : axes) names.push_back(variant.axes[axis].name);
  return joined(names, separator);
}

struct Assignment {
  std::string target;
  std::string name;  ///< By which later lines refer to it.
  NodeId value;
};

class Printer {
 public:
  Printer(const OpDescriptor& op, const Variant& variant) : op_(op), variant_(variant) {}

  std::vector<std::string> assignments(const std::vector<Assignment>& all) {
    for (const Assignment& assignment : all) count_uses(assignment.value);
    for (const auto& [target, name, value] : all) {
      const std::string text = names_.contains(value) ? names_[value] : spell(value).text;
      lines_.push_back(target);
      lines_.back().append(" = ").append(text);
      if (is_worth_a_name(value)) names_.emplace(value, name);
    }
    return lines_;
  }

  Text spell(NodeId id) {
    const Node& node = variant_.nodes[id];
    const std::string over = axis_names(variant_, members(node.over));
    switch (node.kind()) {
      case kKind<ir::Constant>:
        if (node.type == ValueType::Boolean) return {is_nothing(node) ? "false" : "true"};
        return number(node.as<ir::Constant>().number);
      case kKind<ir::Attribute>:
        return {attribute(node.as<ir::Attribute>())};
      case kKind<ir::Trait>:
        return {trait(node.as<ir::Trait>())};
      case kKind<ir::Extent>:
        return {"size(" + over + ")"};
      case kKind<ir::DimensionExtent>:
        return {"size(" + over + "[" + std::to_string(node.as<ir::DimensionExtent>().dim) + "])"};
      case kKind<ir::Scan>:
        return {(node.as<ir::Scan>().reversed ? "reverse_cumulative_sum(" : "cumulative_sum(") +
                operands(node) + " along " + over + ")"};
      case kKind<ir::Recurrence>:
        return {recurrence(node, over)};
      case kKind<ir::Argument>:
        return {arguments_[node.as<ir::Argument>().index]};
      case kKind<ir::Sorted>:
        return {"sorted_positions(" + operands(node) + " along " + over + ")"};
      case kKind<ir::Rank>:
        return {"rank(" + over + ")"};
      case kKind<ir::Load>:
        return {variant_.slots[node.as<ir::Load>().slot].name};
      case kKind<ir::Coordinate>:
        return {"index(" + axis_names(variant_, members(node.axes)) + ")"};
      case kKind<ir::Map>:
        return map(node);
      case kKind<ir::Reduce>:
        return {(node.primitive() == P::Add   ? "sum"
                 : node.primitive() == P::Mul ? "product"
                                              : primitive_name(node.primitive())) +
                ("(" + operands(node) + " over " + over + ")")};
      case kKind<ir::Gather>:
      case kKind<ir::Scatter>:
      case kKind<ir::Adjoint>:
        return indexed(node);
      case kKind<ir::Plain>: {
        constexpr std::array kNames = {"plain(", "plain_vjp(", "plain_jvp("};
        return {kNames.at(static_cast<size_t>(node.as<ir::Plain>().gives)) + operands(node) + ")"};
      }
      default:
        return {"0"};
    }
  }

 private:
  void count_uses(NodeId id) {
    if (++uses_[id] > 1) return;
    for (const NodeId arg : variant_.nodes[id].args) count_uses(arg);
  }

  [[nodiscard]] bool is_worth_a_name(NodeId id) const {
    const Node& node = variant_.nodes[id];
    return node.primitive() == P::Cast ? is_worth_a_name(node.args[0]) : !node.args.empty();
  }

  /// In brackets if it binds more loosely than `least`.
  std::string operand(NodeId id, int least = kOr) {
    if (names_.contains(id)) return names_[id];
    const Node& node = variant_.nodes[id];
    const Text spelled = spell(id);
    const bool is_shared = uses_[id] > 1 && is_worth_a_name(id);
    if (!is_shared && !node.is<ir::Reduce, ir::Recurrence>()) {
      return spelled.precedence < least ? "(" + spelled.text + ")" : spelled.text;
    }
    const std::string name = "t" + std::to_string(temporaries_++);
    const std::string axes =
        node.axes == 0 ? "" : "[" + axis_names(variant_, members(node.axes)) + "]";
    lines_.push_back(name + axes + " = " + spelled.text);
    return names_[id] = name;
  }

  std::string operands(const Node& node) {
    std::vector<std::string> all;
    all.reserve(node.args.size());
    for (const NodeId arg : node.args) all.push_back(operand(arg));
    return joined(all);
  }

  std::string recurrence(const Node& node, const std::string& over) {
    const ir::Recurrence kind = node.as<ir::Recurrence>();
    const std::vector<NodeId>& next = variant_.nodes[kind.body].args;
    std::vector<std::string> arguments, steps, initial;
    for (const NodeId arg : node.args) arguments.push_back(operand(arg, kAtom));
    for (size_t state = 0; state < next.size(); ++state)
      initial.push_back(std::exchange(arguments[state], "s" + std::to_string(state)));
    arguments_ = arguments;
    for (size_t row = 0; row < next.size(); ++row) {
      std::string text = kind.is_linear ? arguments[next.size() + row] : spell(next[row]).text;
      for (size_t column = 0; kind.is_linear && column < next.size(); ++column)
        text += " + " + arguments[(2 + row) * next.size() + column] + " * " + arguments[column];
      steps.push_back(arguments[row] + " = " + text);
    }
    return (kind.reversed ? "reverse_scan(" : "scan(") + joined(steps) + " along " + over +
           " from " + joined(initial) + ")" + (next.size() > 1 ? "." + arguments[kind.state] : "");
  }

  static Text number(double value) { return {Sym(value).text(), value < 0 ? kPrefix : kAtom}; }

  [[nodiscard]] std::string attribute(const ir::Attribute& read) const {
    const Parameter& parameter = op_.parameters[read.parameter];
    if (parameter.kind != ParameterKind::Integers) return parameter.name;
    return parameter.name + "[" + std::to_string(read.entry) + "]";
  }

  [[nodiscard]] std::string trait(const ir::Trait& fact) const {
    constexpr std::array kNames = {"count",      "rank",        "dtype_category", "dtype",
                                   "dtype_bits", "is_unsigned", "epsilon"};
    const std::string name = kNames.at(static_cast<size_t>(fact.of));
    return fact.parameter == kNone ? name : name + "(" + op_.parameters[fact.parameter].name + ")";
  }

  Text map(const Node& node) {
    static const std::map<P, std::pair<const char*, Precedence>> kInfix = {
        {P::Or, {" or ", kOr}},
        {P::And, {" and ", kAnd}},
        {P::Less, {" < ", kComparison}},
        {P::LessEqual, {" <= ", kComparison}},
        {P::Equal, {" == ", kComparison}},
        {P::Add, {" + ", kSum}},
        {P::Sub, {" - ", kSum}},
        {P::Mul, {" * ", kProduct}},
        {P::Div, {" / ", kProduct}},
        {P::Mod, {" % ", kProduct}}};
    if (const auto infix = kInfix.find(node.primitive()); infix != kInfix.end()) {
      const auto [sign, precedence] = infix->second;
      const bool floors = node.primitive() == P::Div && node.type == ValueType::Integer;
      std::string text = operand(node.args[0], precedence + (precedence == kComparison ? 1 : 0));
      text += floors ? " // " : sign;
      return {text + operand(node.args[1], precedence + 1), precedence};
    }
    if (node.primitive() == P::Neg) return {"-" + operand(node.args[0], kAtom), kPrefix};
    if (node.primitive() == P::Not) return {"not " + operand(node.args[0], kAtom), kAnd};
    // Conversions of sizes and truth values to numbers would only clutter the formula.
    if (node.primitive() == P::Cast) return {operand(node.args[0], kAtom)};
    const bool is_function = node.primitive() == P::Function;
    return {(is_function ? math_function(node).op() : primitive_name(node.primitive())) +
            ("(" + operands(node) + ")")};
  }

  Text indexed(const Node& node) {
    const bool gathers = node.is<ir::Gather>();
    const std::string source = operand(node.args[0], gathers ? kAtom : kOr);
    std::vector<std::string> indices;
    for (const int axis : members(node.over)) {
      indices.push_back(variant_.axes[axis].name + ": " + operand(node.args[indices.size() + 1]));
    }
    if (!gathers)
      return {(node.primitive() == P::Max ? "scatter_max(" : "scatter_sum(") + source + " at " +
              joined(indices) + ")"};
    if (gather_fill(node) != kNone) indices.push_back("else " + operand(gather_fill(node)));
    return {source + ".at(" + joined(indices) + ")"};
  }

  const OpDescriptor& op_;
  const Variant& variant_;
  std::map<NodeId, int> uses_;
  std::map<NodeId, std::string> names_;
  std::vector<std::string> lines_;
  std::vector<std::string> arguments_;  ///< Those of the recurrence whose body is being spelled.
  int temporaries_ = 0;
};

}  // namespace

std::string slot_text(const Variant& variant, int slot) {
  std::vector<std::string> terms;
  for (const Term& term : variant.slots[slot].shape) {
    const std::string names =
        axis_names(variant, term.axes, term.kind == Term::Kind::Product ? "*" : "|");
    terms.push_back(term.kind == Term::Kind::Ones ? "ones(" + names + ")" : names);
  }
  return variant.slots[slot].name + "[" + joined(terms) + "]";
}

std::string scalar_text(const OpDescriptor& op, const Variant& variant, NodeId id) {
  return Printer(op, variant).spell(id).text;
}

std::vector<std::string> formula_lines(const OpDescriptor& op, const Variant& variant,
                                       const std::vector<int>& slots) {
  std::vector<Assignment> assignments;
  assignments.reserve(slots.size());
  for (const int slot : slots) {
    assignments.push_back(
        {slot_text(variant, slot), variant.slots[slot].name, variant.slots[slot].value});
  }
  return Printer(op, variant).assignments(assignments);
}

std::vector<std::string> size_lines(const OpDescriptor& op, const Variant& variant, AxisSet axes) {
  std::vector<Assignment> assignments;
  for (const int axis : members(axes)) {
    const std::string name = "size(" + variant.axes[axis].name + ")";
    if (variant.axes[axis].extent != kNone)
      assignments.push_back({name, name, variant.axes[axis].extent});
  }
  return Printer(op, variant).assignments(assignments);
}

}  // namespace halograd::cli
