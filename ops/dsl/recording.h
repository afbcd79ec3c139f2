// Shorthands for the definition whose body is running.
#pragma once

#include "halograd/dsl.h"
#include "ops/dsl/record.h"

namespace halograd::dsl {

namespace ir = internal::ir;
using internal::AxisInfo;
using internal::current_definition;
using internal::DefinitionError;
using internal::kNone;
using internal::ParameterKind;
using internal::Role;
using internal::Slot;
using internal::Term;
using internal::ValueType;

inline internal::Graph& graph() { return current_definition().graph; }
inline internal::Variant& recorded() { return current_definition().variant; }
inline Slot& slot_at(int slot) { return recorded().slots[slot]; }
inline internal::Parameter& parameter_at(int index) {
  return current_definition().op.parameters[index];
}

inline int uniform_node(const Scalar& value, const std::string& what) {
  if (!graph()[value.node()].uniform) {
    throw DefinitionError(what + " must depend on sizes and attributes only, not on tensors");
  }
  return value.node();
}

/// As with_tangent(), for a rule that only restates the derivative. Higher orders do without it.
Tensor with_exact_tangent(const Tensor& value, const Tensor& rule);
int add_parameter(const std::string& name, ParameterKind kind);
/// `parameter` is kNone for the dtype of the call.
Scalar trait(ir::Trait::Of of, int parameter = kNone);
/// The number of entries in a parameter; 0 if it is absent.
Scalar length_of(int parameter);
std::vector<Term> terms_of(const Shape& shape);
/// Refuses a value that varies along axes which the tensor it is stored in lacks.
void check_fits(const Tensor& value, const Slot& slot, const std::string& what);

}  // namespace halograd::dsl
