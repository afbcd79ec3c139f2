// The DSL's derivative rules and composite rules.
#include <algorithm>

#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

using internal::RuleValue;

RuleValue rule_value(const Operand& operand) {
  const Operand::Fields& fields = operand.fields;
  return {static_cast<RuleValue::Kind>(fields.kind),
          fields.index,
          fields.output,
          fields.transposed,
          fields.numbers,
          fields.length};
}

Operand::Fields fields_of(RuleValue::Kind kind, int index) {
  return {.kind = static_cast<int>(kind), .index = index};
}

void mark(std::set<NodeId>& marked, const std::set<NodeId>& opposite, const Tensor& value) {
  if (opposite.contains(value.node()))
    throw DefinitionError("a value is both saved and recomputed");
  marked.insert(value.node());
}

}  // namespace

Operand::Operand(std::nullopt_t) {}

Operand::Operand(double constant) : Operand(Tensor(constant)) {}

Operand::Operand(int constant) : Operand(Tensor(constant)) {}

Operand::Operand(bool constant) : Operand(Tensor(constant)) {}

Operand::Operand(const Integers& list)
    : fields(fields_of(RuleValue::Kind::Parameter, list.parameter())) {}

Operand::Operand(const Tensor& value) {
  const internal::Node node = graph()[value.node()];
  if (node.is<ir::Attribute>() && parameter_at(node.as<ir::Attribute>().parameter).optional) {
    fields = fields_of(RuleValue::Kind::Parameter, node.as<ir::Attribute>().parameter);
  } else if (node.uniform) {
    fields = list({value}).fields;
  } else if (node.is<ir::Load>()) {
    fields = fields_of(RuleValue::Kind::Slot, node.as<ir::Load>().slot);
  } else {
    const std::vector<int> outputs = recorded().slots_of(Role::Output);
    const auto found = std::find_if(outputs.begin(), outputs.end(),
                                    [&](int slot) { return slot_at(slot).value == value.node(); });
    if (found == outputs.end()) {
      throw DefinitionError("call() takes arguments, outputs and cotangents, not expressions");
    }
    fields = fields_of(RuleValue::Kind::Slot, *found);
  }
}

Operand Operand::list(const std::vector<Scalar>& entries, const std::optional<Scalar>& length) {
  Operand operand;
  operand.fields = fields_of(RuleValue::Kind::Numbers, kNone);
  for (const Scalar& entry : entries) {
    operand.fields.numbers.push_back(uniform_node(entry, "a list's entry"));
  }
  if (length) operand.fields.length = uniform_node(*length, "a list's length");
  return operand;
}

Operand Operand::operator[](int output) const {
  Operand operand = *this;
  operand.fields.output = output;
  return operand;
}

Operand Operand::t() const {
  Operand operand = *this;
  operand.fields.transposed = !fields.transposed;
  return operand;
}

Operand call(const std::string& op, const std::vector<Operand>& arguments) {
  internal::RuleCall entry{.op = op};
  for (const Operand& argument : arguments) entry.args.push_back(rule_value(argument));
  recorded().calls.push_back(std::move(entry));
  Operand result(std::nullopt);
  result.fields = fields_of(RuleValue::Kind::Result, static_cast<int>(recorded().calls.size()) - 1);
  return result;
}

Output Op::composite_output(const std::string& name, const Shape& shape, const Operand& value) {
  const int slot = output(name, shape, 0.0).slot();
  slot_at(slot).value = kNone;
  recorded().rules.push_back({slot, rule_value(value)});
  return {Tensor::from_node(current_definition().load(slot)), slot};
}

void Op::composite_gradient(const Input& input, const Operand& value) {
  const int slot = current_definition().derived_slot(Role::Gradient, input.slot());
  recorded().rules.push_back({slot, rule_value(value)});
}

Tensor Op::cotangent(const Output& output) {
  internal::Definition& definition = current_definition();
  return Tensor::from_node(
      definition.load(definition.derived_slot(Role::Cotangent, output.slot())));
}

void Op::gradient(const Input& input, const Tensor& value, Where where) {
  located(where, [&] { check_fits(value, slot_at(input.slot()), "the gradient of"); });
  current_definition().explicit_gradients[input.slot()] = to_real(value).node();
}

void Op::save(const Tensor& value, Where where) {
  located(where,
          [&] { mark(current_definition().to_save, current_definition().to_recompute, value); });
}

void Op::recompute(const Tensor& value, Where where) {
  located(where,
          [&] { mark(current_definition().to_recompute, current_definition().to_save, value); });
}

void Op::known(const Tensor& value, const Tensor& given) {
  current_definition().known[value.node()] = given.node();
}

Tensor Op::unknown(const Shape& shape) {
  internal::Definition& definition = current_definition();
  return Tensor::from_node(definition.load(
      definition.add_slot({.name = "unknown", .role = Role::Temporary, .shape = terms_of(shape)})));
}

void Op::composite_derivatives() { current_definition().composite_derivatives = true; }

}  // namespace halograd::dsl
