#include "runtime/shapes/bound_call.h"

#include <algorithm>
#include <cmath>

#include "ops/ir/stored_dtypes.h"
#include "runtime/base/errors.h"
#include "runtime/shapes/symbolic.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

using SpecArgument = ArgumentOf<TensorSpec>;

const char* kind_text(const Parameter& parameter) {
  switch (parameter.kind) {
    case ParameterKind::Tensor:
      return parameter.list ? "a list of tensors" : "a tensor";
    case ParameterKind::Integer:
      return "an integer";
    case ParameterKind::Integers:
      return "a list of integers";
    case ParameterKind::Real:
      return "a number";
    case ParameterKind::Flag:
      return "true or false";
    default:
      return "a dtype";
  }
}

bool fits(const Parameter& parameter, const SpecArgument& argument, bool as_number) {
  if (parameter.kind == ParameterKind::DType) return argument.dtype.has_value();
  if (argument.dtype) return false;
  if (parameter.kind == ParameterKind::Tensor) {
    return (as_number || argument.numbers.empty()) &&
           (parameter.list || argument.tensors.size() == 1);
  }
  const auto is_real = [](const Sym& number) { return number.is_real(); };
  return argument.tensors.empty() &&
         (parameter.kind == ParameterKind::Integers || argument.numbers.size() == 1) &&
         (parameter.kind == ParameterKind::Real ||
          std::none_of(argument.numbers.begin(), argument.numbers.end(), is_real));
}

/// A tensor of no dimensions counts only if it is of a higher category, as a float beside integers.
std::optional<DType> promoted(const std::vector<const TensorSpec*>& inputs) {
  std::array<std::optional<DType>, 2> by_rank;
  for (const TensorSpec* input : inputs) {
    std::optional<DType>& so_far = by_rank.at(input->shape.empty() ? 0 : 1);
    so_far = promote(so_far.value_or(input->dtype), input->dtype);
  }
  const auto& [scalars, tensors] = by_rank;
  if (!tensors || !scalars) return tensors ? tensors : scalars;
  return category(*scalars) > category(*tensors) ? *scalars : *tensors;
}

/// As in ATen, an unsigned byte takes negative numbers too, which wrap around.
bool overflows(const Sym& number, DType dtype) {
  const double value = number.real();
  if (dtype == DType::Bool || dtype == DType::F64) return false;
  if (is_floating(dtype)) {
    const double largest = dtype == DType::F16    ? 65504
                           : dtype == DType::BF16 ? 0x1.fep127
                                                  : 0x1.fffffep127;
    return std::isfinite(value) && std::abs(value) > largest;
  }
  if (dtype == DType::U8) return !(value < 256 && value > (number.is_real() ? -1 : -256));
  const double limit = std::ldexp(1, 8 * static_cast<int>(element_size(dtype)) - 1);
  return (number.is_real() || dtype != DType::I64) &&
         !(std::trunc(value) >= -limit && value < limit);
}

void refuse_overflowing_numbers(const BoundCall& call) {
  const DType dtype = call.dtype;
  const auto is_lone_element = [&] {
    return std::all_of(
        call.outputs.begin(), call.outputs.end(), [](const std::optional<TensorSpec>& spec) {
          return !spec || std::all_of(spec->shape.begin(), spec->shape.end(),
                                      [](const Sym& extent) { return extent == Sym(1); });
        });
  };
  for (const Slot& slot : call.variant->slots) {
    if (!slot.converts || slot.may_be_wider || !call.is_number(slot)) continue;
    const Sym& number = call.arguments[slot.parameter].numbers[0];
    // ATen lets a lone 16-bit element become infinite, which where() with a number relies on.
    const bool excused = is_floating(dtype) && element_size(dtype) == 2 && is_lone_element();
    if (number.is_constant() && !excused && overflows(number, dtype)) {
      fail(call.op.name, slot.name,
           number.text() + " cannot be converted to " + dtype_name(dtype) + " without overflow");
    }
  }
}

/// Kernels compute in a wider type, where ATen would wrap such a bound or factor, or refuse it.
void refuse_attributes_beyond_dtype(const BoundCall& call) {
  if (call.variant->slots[0].parameter == kNone) return;  // With no input it is just a range.
  for (size_t index = 0; index < call.arguments.size(); ++index) {
    const Parameter& parameter = call.op.parameters[index];
    if (parameter.kind != ParameterKind::Real || !call.arguments[index].given) continue;
    const Sym& number = call.arguments[index].numbers[0];
    if (!number.is_constant() || (is_floating(call.dtype) && !parameter.promotes)) continue;
    const bool wraps = parameter.promotes && call.dtype == DType::U8 && number.real() < 0;
    if (wraps || overflows(number, call.dtype)) {
      fail(call.op.name, parameter.name,
           number.text() + " is outside the range of " + dtype_name(call.dtype),
           ErrorKind::Unsupported);
    }
  }
}

void check_bytes(const BoundCall& call, const Slot& slot) {
  const DType needed = dtype_of_bytes(slot.bytes);
  for (const TensorSpec& tensor : call.arguments[slot.parameter].tensors) {
    if (tensor.dtype == needed) continue;
    fail(call.op.name, slot.name,
         std::string("must be ") + dtype_name(needed) + ", not " + dtype_name(tensor.dtype));
  }
}

/// ATen's gather and scatter take one of any dtype.
bool is_empty_gather_index(const Variant& variant, const Slot& slot, const TensorSpec& tensor) {
  if (slot.shape.size() != 1) return false;
  const AxisInfo& run = variant.axes[slot.shape[0].axes[0]];
  return run.rank_of != kNone && run.picked != kNone &&
         std::find(tensor.shape.begin(), tensor.shape.end(), Sym(0)) != tensor.shape.end();
}

}  // namespace

void refuse_overflow(const OpDescriptor& op) {
  fail(op.name, "its sizes and attributes", "overflow 64 bits");
}

int slot_of_parameter(const Variant& variant, size_t parameter) {
  for (size_t slot = 0; slot < variant.slots.size(); ++slot) {
    if (variant.slots[slot].parameter == static_cast<int>(parameter)) return static_cast<int>(slot);
  }
  return kNone;
}

Sizes to_sizes(const std::vector<Sym>& shape) {
  Sizes sizes;
  sizes.reserve(shape.size());
  for (const Sym& extent : shape) sizes.push_back(extent.integer());
  return sizes;
}

DType dtype_of_number(const Sym& number) {
  return number.is_real() ? DType::F64 : number.is_bool() ? DType::Bool : DType::I64;
}

Arithmetic arithmetic_of(DType dtype) {
  if (!is_floating(dtype)) return Arithmetic::I64;
  return dtype == DType::F64 ? Arithmetic::F64 : Arithmetic::F32;
}

bool takes_dtype(const OpDescriptor& op, DType dtype) {
  const bool as_float =
      !is_floating(dtype) && op.variants[0].integer_result == IntegerResult::Float32;
  const Arithmetic needed = arithmetic_of(as_float ? DType::F32 : dtype);
  if (std::count(op.arithmetics.begin(), op.arithmetics.end(), needed) == 0) return false;
  if (is_floating(dtype)) return op.floats;
  if (dtype == DType::Bool) return op.integers == Integers::AllAndBool;
  return op.integers >= (dtype == DType::I64 ? Integers::Int64 : Integers::All);
}

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::U8 && high == DType::I8) return DType::I16;
  return low == DType::F16 && high == DType::BF16 ? DType::F32 : high;
}

BoundCall::BoundCall(const LoadedOp& loaded, SpecArguments given, bool partial)
    : op(loaded), arguments(std::move(given)) {
  try {
    normalize_arguments(partial);
    choose_variant();
    choose_dtype();
    fit_numbers_to_dtype();
    bind_entries();
    output_slots = variant->slots_of(Role::Output);
    for (const int slot : output_slots) outputs.push_back(output_spec(variant->slots[slot]));
    refuse_overflowing_numbers(*this);
    refuse_attributes_beyond_dtype(*this);
  } catch (const std::overflow_error&) {
    refuse_overflow(op);
  } catch (const ExpressionTooLarge& error) {
    fail(op.name, "its symbolic sizes", error.what(), ErrorKind::Unsupported);
  }
}

void BoundCall::check_values_again() {
  try {
    fit_numbers_to_dtype();
    for (Binding& entry : entries) entry.check_requirements_again();
    refuse_overflowing_numbers(*this);
    refuse_attributes_beyond_dtype(*this);
  } catch (const std::overflow_error&) {
    refuse_overflow(op);
  }
}

void BoundCall::normalize_arguments(bool partial) {
  if (arguments.size() > op.parameters.size()) {
    fail(op.name, "arguments",
         "it takes " + std::to_string(op.parameters.size()) + " at most, not " +
             std::to_string(arguments.size()));
  }
  arguments.resize(op.parameters.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Parameter& parameter = op.parameters[index];
    SpecArgument& argument = arguments[index];
    const bool is_tensor = parameter.kind == ParameterKind::Tensor;
    if (is_tensor && !parameter.list && argument.tensors.empty() && argument.numbers.empty()) {
      argument.given = argument.dtype.has_value();
    }
    const bool item = is_item(op, static_cast<int>(index));
    const bool stands_in = is_tensor && argument.numbers.size() == 1 && takes_number(op, index);
    if (stands_in && argument.tensors.empty()) {
      argument.tensors = {{dtype_of_number(argument.numbers[0])}};
    }
    if (argument.given) {
      if (!fits(parameter, argument, item || stands_in)) {
        fail(op.name, parameter.name, std::string("must be ") + kind_text(parameter));
      }
    } else if (parameter.has_default) {
      argument.given = true;
      for (const double value : parameter.default_value) {
        const bool whole = std::trunc(value) == value && std::abs(value) < 0x1p53;
        argument.numbers.push_back(whole ? Sym(Sym(value).integer()) : Sym(value));
      }
    } else if (!parameter.optional) {
      if (!partial) fail(op.name, parameter.name, "is missing");
      if (!is_tensor) argument.numbers = {Sym::unknown()};
    }
    for (Sym& number : argument.numbers) {
      if (!number.is_constant()) continue;
      if (parameter.kind == ParameterKind::Flag) number = number.integer() != 0;
    }
    for (const TensorSpec& tensor : argument.tensors) {
      const auto is_negative = [](const Sym& e) {
        return e.is_constant() && (e.is_real() || e.integer() < 0);
      };
      const auto is_one = [](const Sym& extent) { return extent == Sym(1); };
      if (tensor.shape.size() > kMaxRank)
        fail(op.name, parameter.name, "has more than 64 dimensions", ErrorKind::Unsupported);
      if (std::any_of(tensor.shape.begin(), tensor.shape.end(), is_negative)) {
        fail(op.name, parameter.name, tensor.text() + " is not a valid shape");
      }
      if (item && !std::all_of(tensor.shape.begin(), tensor.shape.end(), is_one)) {
        fail(op.name, parameter.name, "must have one element, but is " + tensor.text());
      }
    }
  }
}

void BoundCall::choose_variant() {
  std::vector<int64_t> selection;
  selection.reserve(op.selectors.size());
  for (const int selector : op.selectors) {
    const Sym& value = arguments[selector].numbers[0];
    const std::vector<int>& last = op.variants.back().selection;
    if (!value.is_constant() || value.integer() < 0 || value.integer() > last[selection.size()]) {
      fail(op.name, op.parameters[selector].name,
           "must be from 0 to " + std::to_string(last[selection.size()]) + ", not " + value.text());
    }
    selection.push_back(value.integer());
  }
  variant = &*std::find_if(op.variants.begin(), op.variants.end(), [&](const Variant& candidate) {
    return std::equal(selection.begin(), selection.end(), candidate.selection.begin());
  });
}

void BoundCall::check_index_dtype(const Slot& slot, DType given) const {
  const DType fixed = slot.type == ValueType::Integer ? DType::I64 : DType::Bool;
  if (given == fixed || (slot.may_be_bytes && given == DType::U8) ||
      (slot.may_be_int32 && given == DType::I32)) {
    return;
  }
  fail(op.name, slot.name,
       std::string("must be ") + dtype_name(fixed) + (slot.may_be_int32 ? " or i32" : "") +
           ", not " + dtype_name(given));
}

void BoundCall::choose_dtype() {
  std::vector<const TensorSpec*> inputs;
  std::vector<const Slot*> owners;
  std::optional<DType> of_numbers;
  const auto count_number = [&](const Sym& number) {
    const DType kind = number.is_real() ? DType::F32 : dtype_of_number(number);
    of_numbers = std::max(of_numbers.value_or(kind), kind);
  };
  for (const Slot& slot : variant->slots) {
    if (slot.bytes != Bytes::No && slot.parameter != kNone) check_bytes(*this, slot);
    if (slot.parameter == kNone || slot.converts) continue;
    for (const TensorSpec& tensor : arguments[slot.parameter].tensors) {
      if (slot.type != ValueType::Real) {
        if (!is_empty_gather_index(*variant, slot, tensor)) check_index_dtype(slot, tensor.dtype);
      } else if (is_number(slot)) {
        if (op.promotes) count_number(arguments[slot.parameter].numbers[0]);
      } else {
        inputs.push_back(&tensor);
        owners.push_back(&slot);
      }
    }
  }
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (op.parameters[index].promotes && arguments[index].given) {
      count_number(arguments[index].numbers[0]);
    }
  }

  std::optional<DType> common = op.promotes || inputs.empty() ? promoted(inputs) : inputs[0]->dtype;
  for (size_t i = 1; i < inputs.size() && !op.promotes; ++i) {
    const bool wider = owners[i]->may_be_wider && inputs[i]->dtype == DType::F32 &&
                       is_floating(inputs[0]->dtype) && element_size(inputs[0]->dtype) == 2;
    if (inputs[i]->dtype == inputs[0]->dtype || wider) continue;
    fail(op.name, owners[i]->name,
         std::string("is ") + dtype_name(inputs[i]->dtype) + ", but " + owners[0]->name + " is " +
             dtype_name(inputs[0]->dtype));
  }
  if (of_numbers && (!common || category(*of_numbers) > category(*common))) common = of_numbers;
  dtype = common.value_or(op.floats ? DType::F32 : DType::I64);

  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!arguments[index].dtype) continue;
    dtype = arguments[index].dtype.value_or(dtype);
    if (takes_dtype(op, dtype) &&
        (is_floating(dtype) || variant->integer_result != IntegerResult::Float32)) {
      return;
    }
    fail(op.name, op.parameters[index].name, std::string("cannot be ") + dtype_name(dtype));
  }
  const auto must_take = [&](const std::string& name, DType given) {
    if (takes_dtype(op, given)) return;
    fail(op.name, name,
         std::string("must be of a dtype that the op takes, such as ") +
             (op.floats ? "f32" : "i64") + ", not " + dtype_name(given),
         ErrorKind::Unsupported);
  };
  must_take(owners.empty() ? op.parameters[0].name : owners[0]->name, dtype);
  // Promotion would hide a bool from an op that has no use for one, as subtraction has not.
  for (const Slot& slot : variant->slots) {
    if (slot.parameter == kNone || slot.type != ValueType::Real || slot.converts) continue;
    for (const TensorSpec& tensor : arguments[slot.parameter].tensors) {
      if (tensor.dtype == DType::Bool && op.promotes) must_take(slot.name, tensor.dtype);
    }
  }
  if (!is_floating(dtype) && variant->integer_result != IntegerResult::Same) {
    dtype = variant->integer_result == IntegerResult::Int64 ? DType::I64 : DType::F32;
  }
}

/// Beside integer tensors an integer stays one, since a double holds only 53 of its bits.
void BoundCall::fit_numbers_to_dtype() {
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (op.parameters[index].kind != ParameterKind::Real || !arguments[index].given) continue;
    Sym& number = arguments[index].numbers[0];
    if (!number.is_constant()) continue;
    if (is_floating(dtype)) {
      number = number.real();
    } else if (number.is_real() && !(std::abs(number.real()) < 0x1p63)) {
      fail(op.name, op.parameters[index].name, number.text() + " does not fit an integer tensor");
    } else if (!op.parameters[index].truncates && std::trunc(number.real()) != number.real()) {
      fail(op.name, op.parameters[index].name,
           "must be whole for integer tensors, not " + number.text());
    }
  }
}

bool BoundCall::rounds_first(const Slot& slot) const {
  if (slot.role != Role::Input || slot.type != ValueType::Real) return false;
  if (slot.may_be_wider && (slot.converts || !op.promotes)) return false;
  const auto has_one_element = [](const TensorSpec& tensor) {
    return std::ranges::count(tensor.shape, Sym(1)) == std::ssize(tensor.shape);
  };
  if (slot.may_be_wider && is_floating(dtype) &&
      std::ranges::all_of(arguments[slot.parameter].tensors, has_one_element)) {
    return false;
  }
  // A number keeps the digits that 16 bits would lose, unless the op compares with it.
  return !is_number(slot) || !is_floating(dtype) ||
         (!output_slots.empty() && variant->slots[output_slots[0]].type != ValueType::Real);
}

void BoundCall::bind_entries() {
  int first_list = kNone;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Parameter& parameter = op.parameters[index];
    const size_t length = arguments[index].tensors.size();
    if (!parameter.list || (length == 0 && (parameter.optional || !arguments[index].given)))
      continue;
    if (first_list == kNone) {
      first_list = static_cast<int>(index);
      list_length = length;
      if (length == 0) fail(op.name, parameter.name, "must hold at least one tensor");
    } else if (length != list_length) {
      fail(op.name, parameter.name,
           "holds " + std::to_string(length) + " tensors, but " + op.parameters[first_list].name +
               " holds " + std::to_string(list_length));
    }
  }

  // ATen lets a tensor of the shape [0] join any others.
  const bool joins =
      std::any_of(variant->slots.begin(), variant->slots.end(), [&](const Slot& slot) {
        return slot.joined_along != kNone && !variant->axes[slot.joined_along].inserted;
      });
  const auto is_skipped = [&](size_t entry) {
    return joins && first_list != kNone &&
           arguments[first_list].tensors[entry].shape == std::vector<Sym>{0};
  };
  entries.reserve(list_length);
  for (size_t entry = 0; entry < list_length; ++entry) {
    if (is_skipped(entry) && (!entries.empty() || entry + 1 < list_length)) continue;
    const std::vector<Constraint>& found =
        entries.emplace_back(op, *variant, arguments, entry, dtype).constraints();
    constraints.insert(constraints.end(), found.begin(), found.end());
  }
}

DType BoundCall::dtype_of(const Slot& slot, const Binding& entry) const {
  if (slot.type == ValueType::Boolean && slot.dtype_like != kNone) {
    const std::vector<TensorSpec>& model = arguments[slot.dtype_like].tensors;
    if (!model.empty() && model[0].dtype == DType::U8) return DType::U8;
  }
  if (slot.type != ValueType::Real)
    return slot.type == ValueType::Integer ? DType::I64 : DType::Bool;
  if (slot.role == Role::Temporary) return compute_dtype(dtype);
  if (slot.origin != kNone) return dtype_of(variant->slots[slot.origin], entry);
  if (const TensorSpec* input = entry.input(slot)) return input->dtype;
  if (slot.role == Role::Output && slot.may_be_wider) return compute_dtype(dtype);
  if (slot.dtype_like == kNone || arguments[slot.dtype_like].tensors.empty()) return dtype;
  return arguments[slot.dtype_like].tensors[0].dtype;
}

Sym BoundCall::joined_offset(const Slot& slot, const Binding& entry) const {
  return joined_offsets_.at(slot.joined_along).at(&entry - entries.data());
}

std::optional<TensorSpec> BoundCall::output_spec(const Slot& slot) {
  const Binding& first = entries[0];
  if (slot.present != kNone && first.evaluate(slot.present) == Sym(false)) return {};
  TensorSpec spec{dtype_of(slot, first), first.shape(slot)};
  for (const Sym& extent : spec.shape) {
    if (extent.is_constant() && extent.integer() < 0)
      fail(op.name, slot.name, "would be " + spec.text());
  }
  if (slot.joined_along == kNone) return spec;

  std::vector<Sym>& offsets = joined_offsets_[slot.joined_along] = {0};
  for (const Binding& entry : entries)
    offsets.push_back(apply(Primitive::Add, offsets.back(), entry.extents(slot.joined_along)[0]));

  const auto along = static_cast<size_t>(first.joined_dim(slot));
  for (size_t entry = 1; entry < entries.size(); ++entry) {
    const TensorSpec part{spec.dtype, entries[entry].shape(slot)};
    const auto name = [&] {
      return op.parameters[0].name + "[" + std::to_string(entries[entry].entry()) + "]";
    };
    const auto mismatch = [&] {
      fail(op.name, name(),
           "is " + part.text() + ", which differs from the first in more than dimension " +
               std::to_string(along));
    };
    if (part.shape.size() != spec.shape.size()) mismatch();
    for (size_t dim = 0; dim < spec.shape.size(); ++dim) {
      if (dim == along) {
        spec.shape[dim] = apply(Primitive::Add, spec.shape[dim], part.shape[dim]);
        continue;
      }
      const Sym equal = apply(Primitive::Equal, part.shape[dim], spec.shape[dim]);
      if (equal == Sym(false)) mismatch();
      if (!equal.is_constant() && !is_unknown(equal)) constraints.push_back({equal, name()});
      if (part.shape[dim].is_constant() || is_unknown(spec.shape[dim]))
        spec.shape[dim] = part.shape[dim];
    }
  }
  return spec;
}

Inference infer(const LoadedOp& op, const SpecArguments& arguments) {
  for (size_t ordinal = 0; ordinal < op.selectors.size(); ++ordinal) {
    const auto selector = static_cast<size_t>(op.selectors[ordinal]);
    if (op.parameters[selector].has_default) continue;
    if (selector < arguments.size() && arguments[selector].given) continue;
    SpecArguments tried = arguments;
    tried.resize(std::max(tried.size(), selector + 1));
    tried[selector] = 0;
    Inference first = infer(op, tried);
    for (int value = 1; value <= op.variants.back().selection[ordinal]; ++value) {
      tried[selector] = value;
      if (infer(op, tried).outputs == first.outputs) continue;
      fail(op.name, op.parameters[selector].name, "is needed, since the shapes depend on it");
    }
    return first;
  }
  const BoundCall call(op, arguments, true);
  Inference inference{call.outputs};
  for (const Constraint& constraint : call.constraints)
    inference.constraints.push_back(constraint.text());
  return inference;
}

}  // namespace halograd::internal
