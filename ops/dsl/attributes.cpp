// The DSL's arguments that are not tensors.
#include <algorithm>

#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

Scalar read_parameter(ValueType type, int parameter, int entry = 0) {
  return Tensor::from_node(graph().intern(
      {.operation = ir::Attribute{parameter, entry}, .type = type, .uniform = true}));
}

template <class Range>
void set_default(int parameter, const Range& values) {
  parameter_at(parameter).has_default = true;
  parameter_at(parameter).default_value.assign(values.begin(), values.end());
}

template <class T>
Attribute add_attribute(const std::string& name, ParameterKind kind, ValueType type,
                        std::optional<T> fallback) {
  const int parameter = add_parameter(name, kind);
  if (fallback) set_default(parameter, std::vector{static_cast<double>(*fallback)});
  return {read_parameter(type, parameter), parameter};
}

int select_variant(const Attribute& selector, int choices) {
  internal::Definition& definition = current_definition();
  const size_t ordinal = definition.op.selectors.size();
  definition.op.selectors.push_back(selector.parameter());
  definition.selector_choices.push_back(choices);
  if (recorded().selection.size() == ordinal) recorded().selection.push_back(0);
  return recorded().selection[ordinal];
}

}  // namespace

Scalar trait(ir::Trait::Of of, int parameter) {
  const ValueType type = of == ir::Trait::Of::Epsilon ? ValueType::Real : ValueType::Integer;
  return Tensor::from_node(
      graph().intern({.operation = ir::Trait{of, parameter}, .type = type, .uniform = true}));
}

Scalar length_of(int parameter) { return trait(ir::Trait::Of::Length, parameter); }

int add_parameter(const std::string& name, ParameterKind kind) {
  std::vector<internal::Parameter>& parameters = current_definition().op.parameters;
  for (const internal::Parameter& other : parameters) {
    if (other.name == name) throw DefinitionError("two arguments are named '" + name + "'");
  }
  parameters.push_back({.name = name, .kind = kind});
  return static_cast<int>(parameters.size()) - 1;
}

Scalar Attribute::given() const { return length_of(parameter_) > 0; }

Attribute& Attribute::examples(const std::vector<double>& values) {
  for (const double value : values) parameter_at(parameter_).examples.push_back({value});
  return *this;
}

Scalar Integers::operator[](int entry) const {
  return read_parameter(ValueType::Integer, parameter_,
                        pair_ && entry == 1 ? ir::Attribute::kLastEntry : entry);
}

Scalar Integers::length() const { return length_of(parameter_); }

Integers& Integers::examples(const std::vector<std::vector<double>>& lists) {
  parameter_at(parameter_).examples = lists;
  return *this;
}

Attribute& Attribute::promotes() {
  parameter_at(parameter_).promotes = true;
  return *this;
}

Attribute& Attribute::truncates() {
  parameter_at(parameter_).truncates = true;
  return *this;
}

Attribute Op::item(const std::string& name) {
  return add_attribute<double>(name, ParameterKind::Tensor, ValueType::Real, {});
}

Attribute Op::real(const std::string& name, std::optional<double> fallback) {
  return add_attribute(name, ParameterKind::Real, ValueType::Real, fallback);
}

Attribute Op::integer(const std::string& name, std::optional<int> fallback) {
  return add_attribute(name, ParameterKind::Integer, ValueType::Integer, fallback);
}

Attribute Op::optional_real(const std::string& name) {
  const Attribute attribute = real(name);
  parameter_at(attribute.parameter()).optional = true;
  return attribute;
}

Attribute Op::seed(const std::string& name) {
  const Attribute attribute = integer(name);
  parameter_at(attribute.parameter()).seed = true;
  return attribute;
}

Attribute Op::optional_integer(const std::string& name) {
  const Attribute attribute = integer(name);
  parameter_at(attribute.parameter()).optional = true;
  return attribute;
}

Attribute Op::flag(const std::string& name, std::optional<bool> fallback) {
  return add_attribute(name, ParameterKind::Flag, ValueType::Boolean, fallback);
}

Integers Op::integers(const std::string& name) {
  return {add_parameter(name, ParameterKind::Integers), false};
}

Integers Op::integers(const std::string& name, std::initializer_list<int> fallback) {
  const Integers list = integers(name);
  set_default(list.parameter(), fallback);
  return list;
}

Integers Op::optional_integers(const std::string& name) {
  const Integers list = integers(name);
  parameter_at(list.parameter()).optional = true;
  return list;
}

Integers Op::pair(const std::string& name) {
  const Integers list(integers(name).parameter(), true);
  require(list.length() == 1 || list.length() == 2, name, "takes one or two numbers, not {}",
          {list.length()});
  return list;
}

Integers Op::pair(const std::string& name, std::initializer_list<int> fallback) {
  const bool may_be_empty = fallback.size() == 0;
  const Integers list(may_be_empty ? integers(name).parameter() : pair(name).parameter(), true);
  if (may_be_empty) {
    require(list.length() <= 2, name, "takes two numbers at most, not {}", {list.length()});
  }
  set_default(list.parameter(), fallback);
  return list;
}

Integers Op::output_mask(const std::string& name, int count) {
  Integers mask = integers(name);
  const std::vector<double> all(count, 1);
  set_default(mask.parameter(), all);
  require(mask.length() == count, name, "takes {} flags, not {}", {count, mask.length()});
  std::vector<std::vector<double>> examples(count + 2, all);
  for (int output = 0; output < count; ++output) examples[output][output] = 0;
  return mask.examples(examples);
}

Scalar Op::dtype(const std::string& name) {
  const int parameter = add_parameter(name, ParameterKind::DType);
  parameter_at(parameter).optional = true;
  return length_of(parameter) > 0;
}

bool Op::variant(const std::string& name, std::optional<bool> fallback) {
  return select_variant(flag(name, fallback), 2) != 0;
}

int Op::choice(const std::string& name, int choices, std::optional<int> fallback) {
  return select_variant(integer(name, fallback), choices);
}

std::string Op::choice(const std::string& name, const std::vector<std::string>& words,
                       const std::optional<std::string>& fallback) {
  std::optional<int> position;
  if (fallback) {
    const auto found = std::find(words.begin(), words.end(), *fallback);
    if (found == words.end()) throw DefinitionError("the default of '" + name + "' is no choice");
    position = static_cast<int>(found - words.begin());
  }
  const int chosen = choice(name, static_cast<int>(words.size()), position);
  current_definition().op.parameters.back().words = words;
  return words.at(chosen);
}

}  // namespace halograd::dsl
