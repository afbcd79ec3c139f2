#include <array>
#include <charconv>
#include <cmath>
#include <sstream>

#include "generators/emit.h"

namespace halograd::internal {
namespace {

std::string number_literal(double value) {
  if (std::isinf(value)) return value > 0 ? "HUGE_VAL" : "-HUGE_VAL";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::string cpp_type(const Parameter& parameter) {
  switch (parameter.kind) {
    case ParameterKind::Tensor:
      return parameter.list ? "const halograd::Tensors&" : "const halograd::Tensor&";
    case ParameterKind::Integer:
      return parameter.optional ? "std::optional<int64_t>" : "int64_t";
    case ParameterKind::Integers:
      return "const halograd::Sizes&";
    case ParameterKind::Real:
      return parameter.optional ? "std::optional<double>" : "double";
    case ParameterKind::Flag:
      return "bool";
    case ParameterKind::DType:
      return "std::optional<halograd::DType>";
  }
  return {};
}

std::string cpp_default(const Parameter& parameter) {
  if (parameter.optional) return "{}";
  if (parameter.kind == ParameterKind::Flag)
    return parameter.default_value[0] != 0 ? "true" : "false";
  std::string text;
  for (const double value : parameter.default_value) {
    text += (text.empty() ? "" : ", ") + (parameter.kind == ParameterKind::Real
                                              ? number_literal(value)
                                              : std::to_string(static_cast<int64_t>(value)));
  }
  return parameter.kind == ParameterKind::Integers ? "{" + text + "}" : text;
}

void emit_function(std::ostream& text, const std::string& cpp_namespace, const OpDescriptor& op) {
  const Variant& variant = op.variants[0];
  const std::vector<int> outputs = variant.slots_of(Role::Output);
  std::string result = outputs.empty() ? "void" : "halograd::Tensor";
  if (outputs.size() > 1) {
    result = op.name + "_result";
    text << "struct " << result << " {\n";
    for (const int slot : outputs)
      text << "  halograd::Tensor " << variant.slots[slot].name << ";\n";
    text << "};\n";
  }

  size_t required = op.parameters.size();
  while (required > 0 &&
         (op.parameters[required - 1].optional || op.parameters[required - 1].has_default)) {
    --required;
  }
  std::string arguments;
  text << "inline " << result << " " << op.name << "(";
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    text << (i == 0 ? "" : ", ")
         << (takes_number(op, i) ? "halograd::TensorOrNumber" : cpp_type(parameter)) << " "
         << parameter.name;
    if (i >= required) text << " = " << cpp_default(parameter);
    arguments += (i == 0 ? "" : ", ") + parameter.name;
  }
  text << ") {\n  static const halograd::Op hg_op = halograd::Op::find(\""
       << lookup_name(cpp_namespace, op) << "\");\n";
  if (!outputs.empty()) text << "  halograd::Tensor hg_outputs[" << outputs.size() << "];\n";
  text << "  hg_op.call({" << arguments << "}, " << (outputs.empty() ? "nullptr" : "hg_outputs")
       << ", " << outputs.size() << ");\n";
  if (!outputs.empty()) {
    text << "  return {";
    for (size_t i = 0; i < outputs.size(); ++i) text << "std::move(hg_outputs[" << i << "]), ";
    text << "};\n";
  }
  text << "}\n\n";
}

}  // namespace

std::string emit_cpp_api(const std::string& cpp_namespace, const std::vector<OpDescriptor>& ops) {
  std::ostringstream text;
  text << kBanner << "#pragma once\n\n#include <cmath>\n\n#include \"halograd/op.h\"\n\nnamespace "
       << cpp_namespace << " {\n\n";
  for (const OpDescriptor& op : ops) emit_function(text, cpp_namespace, op);
  text << "}  // namespace " << cpp_namespace << "\n";
  return text.str();
}

}  // namespace halograd::internal
