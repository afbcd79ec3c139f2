#include <algorithm>
#include <sstream>

#include "generators/emit.h"

namespace halograd::internal {
namespace {

/// The parameters of a C function, and the initializers that pass them on.
struct CArguments {
  void add(const std::string& declaration, const std::string& value) {
    declarations += (declarations.empty() ? "" : ", ") + declaration;
    values += value + ", ";
  }

  void add_tensor(const std::string& name, bool list, bool as_argument) {
    if (!list) {
      add("const hg_tensor* " + name,
          (as_argument ? "hg_tensor_argument(" : "hg_tensor_slot(") + name + ")");
      return;
    }
    const std::string both = name + ", " + name + "_count";
    add("const hg_tensor* " + name + ", size_t " + name + "_count",
        as_argument ? "hg_tensors(" + both + ")" : "{" + both + "}");
  }

  void add_parameter(const Parameter& parameter) {
    const std::string& name = parameter.name;
    switch (parameter.kind) {
      case ParameterKind::Tensor:
        return add_tensor(name, parameter.list, true);
      case ParameterKind::Integers:
        return add("const int64_t* " + name + ", size_t " + name + "_count",
                   "hg_integers(" + name + ", " + name + "_count)");
      case ParameterKind::Real:
        return parameter.optional ? add("const double* " + name, "hg_optional_real(" + name + ")")
                                  : add("double " + name, "hg_real(" + name + ")");
      case ParameterKind::DType:
        return add("const hg_dtype* " + name, "hg_optional_dtype(" + name + ")");
      default:
        return parameter.optional
                   ? add("const int64_t* " + name, "hg_optional_integer(" + name + ")")
                   : add("int64_t " + name, "hg_integer(" + name + ")");
    }
  }

  std::string declarations;
  std::string values;
};

/// An output may have an argument's name, as in "grad_output", so all get a suffix.
CArguments per_output(const Variant& variant, const std::string& prefix) {
  CArguments slots;
  for (const int slot : variant.slots_of(Role::Output))
    slots.add_tensor(prefix + variant.slots[slot].name + "_result", false, false);
  return slots;
}

CArguments gradients_of(const OpDescriptor& op) {
  CArguments slots;
  for (size_t index = 0; index < op.parameters.size(); ++index) {
    const std::vector<Slot>& all = op.variants[0].slots;
    const bool differentiable = std::any_of(all.begin(), all.end(), [&](const Slot& slot) {
      return slot.parameter == static_cast<int>(index) && slot.differentiable;
    });
    if (differentiable) {
      slots.add_tensor(op.parameters[index].name + "_gradient", op.parameters[index].list, false);
    } else {
      slots.values += "{NULL, 0}, ";
    }
  }
  return slots;
}

/// `slots` are named hg_slots_0 and so on in `call`.
void emit_c_function(std::ostream& text, const std::string& prefix, const std::string& suffix,
                     const OpDescriptor& op, const std::vector<CArguments>& slots,
                     const std::string& call) {
  CArguments arguments;
  for (const Parameter& parameter : op.parameters) arguments.add_parameter(parameter);
  text << "static inline hg_status " << prefix << (op.name.starts_with('_') ? "" : "_") << op.name
       << suffix << "(" << arguments.declarations;
  for (const CArguments& more : slots)
    text << (more.declarations.empty() ? "" : ", ") << more.declarations;
  text << ") {\n  const hg_argument hg_arguments[] = {" << arguments.values << "};\n";
  for (size_t index = 0; index < slots.size(); ++index) {
    text << "  const hg_slot hg_slots_" << index << "[] = {" << slots[index].values
         << "{NULL, 0}};\n";
  }
  text << "  const hg_op* hg_handle = NULL;\n  const hg_status hg_found = hg_find_op(\""
       << lookup_name(prefix, op)
       << "\", &hg_handle);\n  return hg_found != HG_OK ? hg_found : " << call << ";\n}\n\n";
}

}  // namespace

std::string emit_c_api(const std::string& prefix, const std::vector<OpDescriptor>& ops) {
  std::ostringstream text;
  text << kBanner << "#pragma once\n\n#include \"halograd/halograd.h\"\n\n";
  for (const OpDescriptor& op : ops) {
    const Variant& variant = op.variants[0];
    const std::string start =
        "(hg_handle, hg_arguments, " + std::to_string(op.parameters.size()) + ", hg_slots_0, ";
    const std::string outputs = std::to_string(variant.slots_of(Role::Output).size());
    emit_c_function(text, prefix, "", op, {per_output(variant, "")},
                    "hg_call" + start + outputs + ")");
    if (op.vjp == Source::None) continue;
    emit_c_function(text, prefix, "_vjp", op,
                    {per_output(variant, ""), per_output(variant, "grad_of_"), gradients_of(op)},
                    "hg_vjp" + start + "hg_slots_1, " + outputs + ", hg_slots_2)");
  }
  return text.str();
}

}  // namespace halograd::internal
