// The DSL's tensor arguments, outputs and requirements.
#include "ops/dsl/index_checks.h"
#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

Input add_input(const std::string& name, const Shape& shape, Role role, ValueType type) {
  const int slot = current_definition().add_slot(
      {.name = name,
       .role = role,
       .type = type,
       .shape = terms_of(shape),
       .parameter = add_parameter(name, ParameterKind::Tensor),
       .differentiable = role == Role::Input && type == ValueType::Real});
  return {Tensor::from_node(current_definition().load(slot)), slot};
}

/// The first input with exactly these axes, or kNone.
int input_with_axes(internal::AxisSet axes) {
  for (const int slot : recorded().slots_of(Role::Input)) {
    if (slot_at(slot).axes() == axes && slot_at(slot).parameter != kNone) return slot;
  }
  return kNone;
}

Output add_output(const std::string& name, std::vector<Term> shape, const Tensor& value) {
  const ValueType type = graph()[value.node()].type;
  Slot slot{.name = name,
            .role = Role::Output,
            .type = type,
            .shape = std::move(shape),
            .value = value.node(),
            .differentiable = type == ValueType::Real};
  check_fits(value, slot, "the output");
  slot.layout_like = input_with_axes(slot.axes());
  return {value, current_definition().add_slot(std::move(slot))};
}

}  // namespace

/// Refuses a value that varies along axes which the tensor it is stored in lacks.
void check_fits(const Tensor& value, const Slot& slot, const std::string& what) {
  if (graph().any_of(value.node(), &internal::Node::is<ir::Previous>))
    throw DefinitionError("the previous state of scan() is used outside its body");
  const internal::AxisSet extra = graph()[value.node()].axes & ~slot.axes();
  if (extra == 0) return;
  const internal::Definition& definition = current_definition();
  throw DefinitionError(what + " '" + slot.name + "' has the axes " +
                        definition.axis_names(slot.axes()) + ", but its value also varies along " +
                        definition.axis_names(extra));
}

Input& Input::or_else(double fill) {
  slot_at(slot_).fill = fill;
  parameter_at(slot_at(slot_).parameter).optional = true;
  return *this;
}

Input& Input::broadcasts() {
  slot_at(slot_).broadcasts = true;
  return *this;
}

Input& Input::constant() {
  slot_at(slot_).differentiable = false;
  return *this;
}

Input& Input::may_be_wider() {
  slot_at(slot_).may_be_wider = true;
  return *this;
}

Input& Input::converts() {
  slot_at(slot_).converts = true;
  return *this;
}

Input& Input::int8() {
  slot_at(slot_).bytes = internal::Bytes::Signed;
  return converts().constant().domain(INT8_MIN, INT8_MAX);
}

Input& Input::uint8() {
  slot_at(slot_).bytes = internal::Bytes::Unsigned;
  return converts().constant().domain(0, UINT8_MAX);
}

Input& Input::may_be_int32() {
  slot_at(slot_).may_be_int32 = true;
  return *this;
}

Input& Input::may_be_bytes() {
  slot_at(slot_).may_be_bytes = true;
  return *this;
}

void Input::set_shape(const Shape& shape) {
  slot_at(slot_).shape = terms_of(shape);
  *this = {Tensor::from_node(current_definition().load(slot_)), slot_};
}

Input& Input::domain(double low, double high) {
  slot_at(slot_).samples.low = low;
  slot_at(slot_).samples.high = high;
  return *this;
}

Input& Input::indexes(const Scalar& limit) {
  slot_at(slot_).samples.index_limit = uniform_node(limit, "the limit of indexes()");
  return *this;
}

Scalar Input::given() const { return length_of(slot_at(slot_).parameter) > 0; }

State& State::or_else(double fill) {
  Input::or_else(fill);
  return *this;
}

State& State::may_be_wider() {
  Input::may_be_wider();
  return *this;
}

State& State::domain(double low, double high) {
  Input::domain(low, high);
  return *this;
}

void State::update(const Tensor& value) const {
  check_fits(value, slot_at(slot()), "the state");
  const int updated = current_definition().derived_slot(Role::NewState, slot());
  slot_at(updated).value = to_real(value).node();
}

Output& Output::layout_like(const Input& input) {
  slot_at(slot_).layout_like = input.slot();
  return *this;
}

Output& Output::dtype_like(const Input& input) {
  slot_at(slot_).dtype_like = slot_at(input.slot()).parameter;
  return *this;
}

Output& Output::wide() {
  slot_at(slot_).may_be_wider = true;
  return *this;
}

Output& Output::only_if(const Scalar& wanted) {
  slot_at(slot_).present = graph().cast(uniform_node(wanted, "only_if()"), ValueType::Boolean);
  return *this;
}

Output& Output::joined_along(const Axis& axis) {
  const AxisInfo& info = recorded().axes[axis.id()];
  if (info.whole == kNone || info.max_rank != 1) {
    throw DefinitionError("joined_along() takes one picked dimension");
  }
  slot_at(slot_).joined_along = axis.id();
  return *this;
}

Output& Output::constant() {
  slot_at(slot_).differentiable = false;
  return *this;
}

Input Op::input(const std::string& name, const Shape& shape) {
  return add_input(name, shape, Role::Input, ValueType::Real);
}

Input Op::indices(const std::string& name, const Shape& shape) {
  return add_input(name, shape, Role::Input, ValueType::Integer);
}

Input Op::mask(const std::string& name, const Shape& shape) {
  return add_input(name, shape, Role::Input, ValueType::Boolean);
}

State Op::state(const std::string& name, const Shape& shape) {
  return State(add_input(name, shape, Role::State, ValueType::Real));
}

void Op::for_each_entry() {
  for (internal::Parameter& parameter : current_definition().op.parameters) {
    parameter.list = parameter.kind == ParameterKind::Tensor;
  }
}

Output Op::output(const std::string& name, const Tensor& value, Where where) {
  const internal::AxisSet value_axes = graph()[value.node()].axes;
  const int model = input_with_axes(value_axes);
  if (model == kNone && value_axes != 0) {
    throw DefinitionError("the output '" + name +
                              "' needs a shape, as no input has just the axes " +
                              current_definition().axis_names(value_axes),
                          internal::text(where));
  }
  return add_output(name, model == kNone ? std::vector<Term>{} : slot_at(model).shape, value);
}

Output Op::output(const std::string& name, const Shape& shape, const Tensor& value, Where where) {
  return located(where, [&] { return add_output(name, terms_of(shape), value); });
}

void Op::require(const Scalar& condition, const std::string& argument, const std::string& message,
                 const std::vector<Scalar>& values) {
  internal::Requirement requirement{uniform_node(condition, "a requirement"), argument, message};
  for (const Scalar& value : values) {
    requirement.values.push_back(uniform_node(value, "a requirement's message"));
  }
  recorded().requirements.push_back(std::move(requirement));
}

void Op::supports(const Scalar& condition, const std::string& argument, const std::string& message,
                  const std::vector<Scalar>& values) {
  require(condition, argument, message, values);
  recorded().requirements.back().is_limit = true;
}

void Op::require_in_range(const Scalar& condition, const std::string& argument,
                          const std::string& message, const std::vector<Scalar>& values) {
  require(condition, argument, message, values);
  recorded().requirements.back().is_range = true;
}

void Op::require_all(const Tensor& condition, const std::string& argument,
                     const std::string& message, const Scalar& when) {
  const int fails = to_integer(!condition).node();
  const int any = graph().reduce(internal::Primitive::Max, {fails}, graph()[fails].axes);
  const int slot = current_definition().temporary(any, "bad_value");
  recorded().index_checks.push_back({.slot = slot,
                                     .argument = argument,
                                     .message = message,
                                     .when = uniform_node(when, "the condition of a check")});
}

Tensor Op::wrapped(const Input& indices, const Scalar& limit) {
  const std::string name = slot_at(indices.slot()).name;
  const int given = indices.given().node();
  check_index(current_definition(), indices.node(), uniform_node(limit, "the limit of an index"),
              name, true)
      .when = given;
  current_definition().unchecked.insert(indices.node());
  return select(indices < 0, indices + limit, indices);
}

void Op::takes_only(Also dtypes) {
  takes(dtypes);
  current_definition().op.floats = false;
}

Scalar DTypeOf::is_floating() const { return trait(ir::Trait::Of::Category, parameter_) == 2; }
Scalar DTypeOf::is_bool() const { return trait(ir::Trait::Of::Category, parameter_) == 0; }
Scalar DTypeOf::is_unsigned() const { return trait(ir::Trait::Of::IsUnsigned, parameter_) == 1; }
Scalar DTypeOf::bits() const { return trait(ir::Trait::Of::Bits, parameter_); }

Scalar DTypeOf::is(const DTypeOf& other) const {
  return trait(ir::Trait::Of::DType, parameter_) == trait(ir::Trait::Of::DType, other.parameter_);
}

DTypeOf Input::dtype() const { return DTypeOf(slot_at(slot_).parameter); }
Scalar Input::rank() const { return trait(ir::Trait::Of::Rank, slot_at(slot_).parameter); }

DTypeOf Op::dtype() { return DTypeOf(kNone); }
Scalar Op::is_floating() { return dtype().is_floating(); }
Scalar Op::is_bool() { return dtype().is_bool(); }
Scalar Op::is_16_bit_float() { return is_floating() && dtype().bits() == 16; }
Scalar Op::epsilon() { return trait(ir::Trait::Of::Epsilon); }

void Op::aten_strides(Strides convention) {
  current_definition().op.aten_strides = static_cast<internal::Strides>(convention);
}

void Op::aten_requires(const Scalar& condition, const std::string& argument,
                       const std::string& message) {
  require(condition, argument, message);
  recorded().aten_requirements.push_back(recorded().requirements.back());
  recorded().requirements.pop_back();
}

void Op::aten_supports(const Scalar& condition, const std::string& argument,
                       const std::string& message) {
  aten_requires(condition, argument, message);
  recorded().aten_requirements.back().is_limit = true;
}

void Op::serves(const std::string& overload) { current_definition().op.serves.push_back(overload); }

void Op::takes(Also dtypes, Gives result) {
  current_definition().op.integers = static_cast<internal::Integers>(dtypes);
  recorded().integer_result = static_cast<internal::IntegerResult>(result);
}

void Op::promotes() { current_definition().op.promotes = true; }

bool register_op(const char* name, void (*body)(Op&), const char* file, int line) noexcept {
  internal::registered_ops().push_back(
      {name, body, std::string(file) + ":" + std::to_string(line)});
  return true;
}

}  // namespace halograd::dsl
