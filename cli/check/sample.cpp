#include "cli/check/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "cli/check/placement.h"
#include "cli/check/reference.h"
#include "ops/ir/stored_dtypes.h"
#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {

using namespace internal;

namespace {

constexpr int kMostDraws = 600;
constexpr int kMostWalks = 40;

/// Gives all positions that share an offset the value of the first.
void repeat_shared_elements(Array& array) {
  Sizes strides = row_major_strides(array.shape);
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (array.strides[dim] == 0) strides[dim] = 0;
  }
  const Sizes firsts = offsets_of(array.shape, strides);
  for (size_t at = 0; at < firsts.size(); ++at) array.cells[at] = array.cells[firsts[at]];
}

}  // namespace

Sample::Sample(const LoadedOp& loaded, const Variant& chosen, DType dtype, const Style& style,
               Random& source)
    : op(loaded), variant(chosen), random(source), style_(style) {
  std::string refusal = "its shapes do not fit together";
  for (int draw = 0; draw < kMostDraws; ++draw) {
    // An op may refuse all empty tensors, or need more work than is usual.
    const bool late = draw >= kMostDraws / 2;
    Extents extents = late && style.extents == Extents::Empty ? Extents::Unit : style.extents;
    // A definition with fixed sizes may rule a route out.
    if (extents == Extents::Route && draw >= kMostWalks) extents = Extents::Edges;
    try {
      if (try_draw(dtype, extents, style.effort * (late ? draw - kMostDraws / 2 + 1 : 1))) return;
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  throw Failure("no valid sample in " + std::to_string(kMostDraws) +
                " draws; give the definition examples(). The last was refused with: " + refusal);
}

const Slot* Sample::slot_of(size_t parameter) const {
  const int slot = slot_of_parameter(variant, parameter);
  return slot == kNone ? nullptr : &variant.slots[slot];
}

bool Sample::is_differentiable() const {
  return !variant.slots_of(Role::Gradient).empty() && is_floating(bind().dtype);
}

bool Sample::try_draw(DType dtype, Extents extents, double effort) {
  // A route's condition is a node of the descriptor that has the route.
  const LoadedOp& drawn = extents == Extents::Route ? checked_twin(op.loaded()) : op.loaded();
  std::optional<SpecArguments> specs =
      draw_shapes(drawn, drawn.variants[&variant - op.loaded().variants.data()], extents, effort,
                  random, style_.route);
  if (!specs) return false;
  choose_dtypes(*specs, dtype);
  const BoundCall call(op.loaded(), *specs);
  arguments = map_tensors<Array>(*specs, [](const TensorSpec& spec) { return Array(spec); });
  for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
    ArgumentOf<Array>& argument = arguments[parameter];
    const Slot* slot = slot_of(parameter);
    for (size_t entry = 0; entry < argument.tensors.size(); ++entry) {
      Array& array = argument.tensors[entry];
      if (slot == nullptr) {
        array.cells[0].value = round_to(array.dtype, argument.numbers[entry].real());
        array.on_cpu = true;
        continue;
      }
      if (!fill_input(array, *slot, call.entries[std::min(entry, call.entries.size() - 1)]))
        return false;
      lay_out(array, slot->role == Role::Input);
    }
    if (!argument.tensors.empty()) argument.numbers.clear();
  }
  if (variant.index_checks.empty()) return true;
  if (!Reference().indices_are_in_range(op.loaded(), arguments)) return false;
  add_attributes_as_indices();
  return true;
}

void Sample::choose_dtypes(SpecArguments& specs, DType dtype) {
  const std::vector<DType> taken = op.dtypes();
  const bool widens = style_.mixed_dtypes && is_floating(dtype) && element_size(dtype) == 2;
  bool first = true;
  for (size_t parameter = 0; parameter < specs.size(); ++parameter) {
    if (op.loaded().parameters[parameter].kind == ParameterKind::DType && style_.mixed_dtypes) {
      // Converting a fraction to an integer dtype is undefined outside that dtype's range.
      specs[parameter] = random.pick(
          is_floating(dtype) ? std::vector{DType::F16, DType::BF16, DType::F32, DType::F64}
                             : taken);
    }
    const Slot* slot = slot_of(parameter);
    if (slot == nullptr) continue;
    for (TensorSpec& spec : specs[parameter].tensors) {
      if (slot->type != ValueType::Real) {
        spec.dtype = slot->type == ValueType::Integer ? DType::I64 : DType::Bool;
      } else if (slot->bytes != internal::Bytes::No) {
        spec.dtype = internal::dtype_of_bytes(slot->bytes);
      } else if (slot->converts) {
        spec.dtype = style_.mixed_dtypes && is_floating(dtype) ? random.pick(taken) : dtype;
      } else if (std::exchange(first, false)) {
        spec.dtype = dtype;
      } else if (style_.mixed_dtypes && op.loaded().promotes) {
        spec.dtype = random.pick(taken);
      } else {
        spec.dtype = widens && slot->may_be_wider && !random.one_in(4) ? DType::F32 : dtype;
      }
    }
  }
}

void Sample::fill(Array& array, double low, double high, Filling values) {
  if (array.dtype == DType::Bool) {
    for (Cell& cell : array.cells) cell.value = random.one_in(2) || low > 0 ? 1 : 0;
    return;
  }
  if (array.dtype == DType::U8) low = std::min(std::max(low, 0.0), high);
  const double step = !is_floating(array.dtype) ? 1 : values == Filling::Tied ? 0.5 : 0;
  for (Cell& cell : array.cells) {
    double value = random.real(low, high);
    if (step > 0 && std::ceil(low / step) * step <= high) {
      value =
          step * static_cast<double>(random.between(static_cast<int64_t>(std::ceil(low / step)),
                                                    static_cast<int64_t>(std::floor(high / step))));
    }
    cell.value = round_to(array.dtype, value);
  }
  if (values != Filling::NonFinite || !is_floating(array.dtype) || array.cells.empty()) return;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (int64_t left = random.between(0, 3); left > 0; --left) {
    array.cells[random.below(array.cells.size())].value =
        random.pick<double>({std::nan(""), kInfinity, -kInfinity});
  }
}

bool Sample::fill_input(Array& array, const Slot& slot, const Binding& entry) {
  if (slot.samples.index_limit != kNone) {
    const double limit = entry.evaluate(slot.samples.index_limit).real();
    if (limit <= 0 && !array.cells.empty()) return false;
    fill(array, 0, limit - 1, Filling::Spread);
    return true;
  }
  // The default domain holds too few integers, and none whose products wrap around.
  const bool is_default =
      slot.samples.low == Slot().samples.low && slot.samples.high == Slot().samples.high;
  const double scale =
      slot.type == ValueType::Real && !is_floating(array.dtype) && is_default ? 10 : 1;
  fill(array, slot.samples.low * scale, slot.samples.high * scale, style_.values);
  return true;
}

/// An attribute may name an index that the op skips, as ignore_index does.
void Sample::add_attributes_as_indices() {
  for (size_t attribute = 0; attribute < arguments.size(); ++attribute) {
    if (op.loaded().parameters[attribute].kind != ParameterKind::Integer) continue;
    for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
      const Slot* slot = slot_of(parameter);
      if (slot == nullptr || slot->samples.index_limit == kNone ||
          arguments[attribute].numbers.empty())
        continue;
      for (Array& indices : arguments[parameter].tensors) {
        const Array before = indices;
        for (Cell& cell : indices.cells) {
          if (random.one_in(8)) cell.value = arguments[attribute].numbers[0].real();
        }
        repeat_shared_elements(indices);
        if (!Reference().indices_are_in_range(op.loaded(), arguments)) indices = before;
      }
    }
  }
}

Sizes Sample::draw_strides(const Sizes& shape) {
  enum Layout : uint8_t { kRowMajor, kChannelsLast, kPermuted, kPadded, kScrambled, kLayouts };
  const size_t layout = random.below(kLayouts);
  std::vector<size_t> outermost_first(shape.size());
  std::iota(outermost_first.begin(), outermost_first.end(), 0);
  if (layout == kChannelsLast && shape.size() > 2) {
    std::rotate(outermost_first.begin() + 1, outermost_first.begin() + 2, outermost_first.end());
  } else if (layout != kRowMajor && layout != kPadded) {
    random.shuffle(outermost_first);
  }
  Sizes strides(shape.size());
  int64_t step = layout == kScrambled ? random.between(1, 2) : 1;
  for (auto dim = outermost_first.rbegin(); dim != outermost_first.rend(); ++dim) {
    strides[*dim] = layout == kScrambled && random.one_in(2) ? -step : step;
    step *= std::max<int64_t>(shape[*dim], 1) + (layout >= kPadded ? random.between(0, 2) : 0);
  }
  return strides;
}

void Sample::lay_out(Array& array, bool may_repeat) {
  if (style_.unaligned && random.one_in(2)) array.offset = random.between(1, 7);
  if (!style_.strided) return;
  array.strides = draw_strides(array.shape);
  if (!may_repeat || array.shape.empty() || !random.one_in(5)) return;
  array.strides[random.below(array.shape.size())] = 0;
  repeat_shared_elements(array);
}

Array Sample::draw_like(const TensorSpec& spec) {
  Array array(spec);
  fill(array, -1, 1, Filling::Spread);
  lay_out(array, true);
  return array;
}

Arrays Sample::draw_cotangents() {
  const BoundCall call = bind();
  Arrays cotangents(call.outputs.size());
  for (size_t output = 0; output < cotangents.size(); ++output) {
    const std::optional<TensorSpec>& spec = call.outputs[output];
    if (spec && variant.slots[call.output_slots[output]].differentiable)
      cotangents[output] = draw_like(*spec);
  }
  return cotangents;
}

ArraySlots Sample::draw_tangents() {
  const SlotFlags wanted = wanted_gradients(bind(), {});
  ArraySlots tangents(wanted.size());
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    for (size_t entry = 0; entry < wanted[parameter].size(); ++entry) {
      const TensorSpec spec = arguments[parameter].tensors[entry].spec();
      tangents[parameter].push_back(wanted[parameter][entry] ? draw_like(spec) : Array());
    }
  }
  return tangents;
}

std::string describe(const LoadedOp& op, const ArrayArguments& arguments) {
  std::string text;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const ArgumentOf<Array>& argument = arguments[index];
    const std::string name = " " + op.parameters[index].name + "=";
    for (const Array& array : argument.tensors) {
      text += name + array.spec().text();
      if (array.strides != row_major_strides(array.shape))
        text += " strides " + shape_text(array.strides);
      if (array.offset != 0) text += " offset " + std::to_string(array.offset);
    }
    if (argument.dtype) {
      text += name + dtype_name(*argument.dtype);
    } else if (op.parameters[index].kind == ParameterKind::Integers && argument.given) {
      text += name + bracketed(argument.numbers, [](const Sym& number) { return number.text(); });
    } else if (!argument.numbers.empty()) {
      text += name + argument.numbers[0].text();
    }
  }
  return text.empty() ? text : text.substr(1);
}

}  // namespace halograd::check
