#include "cli/check/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "cli/check/guard_pages.h"
#include "cli/check/placement.h"
#include "runtime/plan/frame.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct FloatFormat {
  int fraction_bits;
  int least_exponent;  ///< Of a normal number.
};

FloatFormat format_of(DType dtype) {
  if (dtype == DType::F16) return {10, -14};
  if (dtype == DType::BF16) return {7, -126};
  return dtype == DType::F32 ? FloatFormat{23, -126} : FloatFormat{52, -1022};
}

double round_to_integer(DType dtype, double value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const double count = std::ldexp(1, 8 * static_cast<int>(element_size(dtype)));
  const double lowest = dtype == DType::U8 ? 0 : -count / 2;
  if (std::isinf(value)) return value < 0 ? lowest : lowest + count - 1;
  const double whole = std::trunc(value);
  return dtype == DType::I64 ? whole : whole - count * std::floor((whole - lowest) / count);
}

/// `value` must be one that f16 can hold.
uint16_t f16_bits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = std::max(std::ilogb(value), -14);
  return sign |
         (((exponent + 14) << 10) + static_cast<int>(std::ldexp(std::abs(value), 10 - exponent)));
}

double f16_value(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  if (exponent == 31 && fraction != 0) return std::nan("");
  const double magnitude = exponent == 31  ? kInfinity
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(fraction + 1024, exponent - 25);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

template <class T>
T& element(void* data, int64_t offset) {
  return static_cast<T*>(data)[offset];
}

double load(DType dtype, void* data, int64_t offset) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
      return element<uint8_t>(data, offset);
    case DType::I8:
      return element<int8_t>(data, offset);
    case DType::I16:
      return element<int16_t>(data, offset);
    case DType::I32:
      return element<int32_t>(data, offset);
    case DType::I64:
      return static_cast<double>(element<int64_t>(data, offset));
    case DType::F16:
      return f16_value(element<uint16_t>(data, offset));
    case DType::BF16:
      return std::bit_cast<float>(uint32_t{element<uint16_t>(data, offset)} << 16);
    case DType::F32:
      return element<float>(data, offset);
    default:
      return element<double>(data, offset);
  }
}

void store(DType dtype, void* data, int64_t offset, double value) {
  if (dtype == DType::F64) {
    element<double>(data, offset) = value;
  } else if (dtype == DType::F32) {
    element<float>(data, offset) = static_cast<float>(value);
  } else if (dtype == DType::BF16) {
    element<uint16_t>(data, offset) = std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
  } else if (dtype == DType::F16) {
    element<uint16_t>(data, offset) = f16_bits(value);
  } else {
    static_assert(std::endian::native == std::endian::little);
    const auto whole = static_cast<int64_t>(value);
    const auto size = static_cast<int64_t>(element_size(dtype));
    std::memcpy(&element<char>(data, offset * size), &whole, size);
  }
}

template <class To, class From, class Convert>
std::vector<To> each(const std::vector<From>& all, Convert convert) {
  std::vector<To> converted;
  converted.reserve(all.size());
  for (const From& one : all) converted.push_back(convert(one));
  return converted;
}

}  // namespace

Array::Array(DType type, Sizes extents)
    : defined(true),
      dtype(type),
      shape(std::move(extents)),
      strides(internal::row_major_strides(shape)),
      cells(element_count(shape)) {}

Array::Array(const TensorSpec& spec) : Array(spec.dtype, internal::to_sizes(spec.shape)) {}

int64_t element_count(const Sizes& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Sizes offsets_of(const Sizes& shape, const Sizes& strides) {
  Sizes offsets(element_count(shape));
  int64_t filled = offsets.empty() ? 0 : 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    const int64_t total = filled * shape[dim];
    for (int64_t at = filled; at < total; ++at) offsets[at] = offsets[at - filled] + strides[dim];
    filled = total;
  }
  return offsets;
}

double epsilon(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return 1 / static_cast<double>(uint64_t{1} << format_of(dtype).fraction_bits);
}

double largest_finite(DType dtype) {
  return std::ldexp(2 - epsilon(dtype), 1 - format_of(dtype).least_exponent);
}

double round_to(DType dtype, double value) {
  if (!is_floating(dtype)) return round_to_integer(dtype, value);
  if (dtype == DType::F64 || !std::isfinite(value)) return value;
  if (dtype == DType::F32) return static_cast<float>(value);
  const FloatFormat format = format_of(dtype);
  const int last_place = std::max(std::ilogb(value), format.least_exponent) - format.fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::abs(rounded) > largest_finite(dtype) ? value * kInfinity : rounded;
}

Cell stored_as(DType dtype, Cell cell) {
  if (!is_floating(dtype)) {
    cell.value = round_to(dtype, cell.value);
  } else if (std::isfinite(cell.value)) {
    // f16 has its subnormals, while arithmetic may flush those of the wider dtypes.
    const double underflow = dtype == DType::F16   ? 0x1p-25
                             : dtype == DType::F64 ? 0x1p-1022
                                                   : 0x1p-126;
    const double rounding = epsilon(dtype) / 2 * (std::abs(cell.value) + cell.error) + underflow;
    // An exact whole number stays so, and may become an index in a later call.
    if (cell.error != 0 || round_to(dtype, std::trunc(cell.value)) != cell.value)
      cell.error += rounding;
  }
  return cell;
}

GuardedTensor::GuardedTensor(const Array& layout, int64_t margin) {
  int64_t before = margin + layout.offset;
  const bool is_empty = element_count(layout.shape) == 0;
  int64_t after = margin + (is_empty ? 0 : 1);
  for (size_t dim = 0; dim < layout.shape.size() && !is_empty; ++dim) {
    const int64_t reach = (layout.shape[dim] - 1) * layout.strides[dim];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  // Allocations are aligned, but the tensor must touch its guard page.
  const size_t size = element_size(layout.dtype);
  const size_t bytes = (before + after) * size;
  const auto spare = static_cast<int64_t>(-bytes % kGuardedAlignment / size);
  (lies_at_back(bytes) ? before : after) += spare;
  memory_ = Tensor::empty({before + after}, layout.dtype);
  std::memset(memory_.raw_data(), kMarker, memory_.numel() * size);
  view_ = internal::view_of(memory_, layout.shape, layout.strides, before);
  placed_memory_ = layout.on_cpu ? memory_ : memory_.to(checked_device());
  placed_view_ = internal::view_of(placed_memory_, layout.shape, layout.strides, before);
}

void GuardedTensor::upload() const {
  if (placed_memory_.device() != Device()) placed_memory_.copy_from(memory_);
}

void GuardedTensor::download() const {
  if (placed_memory_.device() != Device()) memory_.copy_from(placed_memory_);
}

void GuardedTensor::write(const Array& values) const {
  const Sizes offsets = offsets_of(view_.shape(), view_.strides());
  void* data = view_.raw_data();
  for (size_t at = 0; at < offsets.size(); ++at) {
    store(values.dtype, data, offsets[at], values.cells[at].value);
  }
  upload();
}

bool GuardedTensor::is_untouched() const {
  download();
  return holds_only_markers();
}

bool GuardedTensor::holds_only_markers() const {
  const auto* bytes = static_cast<const uint8_t*>(memory_.raw_data());
  return std::all_of(bytes, bytes + memory_.numel() * element_size(memory_.dtype()),
                     [](uint8_t byte) { return byte == kMarker; });
}

bool GuardedTensor::erase_and_check_guards() const {
  download();
  const auto size = static_cast<int64_t>(element_size(view_.dtype()));
  for (const int64_t offset : offsets_of(view_.shape(), view_.strides())) {
    std::memset(&element<char>(view_.raw_data(), offset * size), kMarker, size);
  }
  return holds_only_markers();
}

Tensor to_tensor(const Array& array) {
  if (!array.defined) return {};
  const GuardedTensor guarded(array, 0);
  guarded.write(array);
  return guarded.tensor();
}

Array to_array(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  Array array(tensor.dtype(), tensor.shape());
  array.strides = tensor.strides();
  const Sizes offsets = offsets_of(array.shape, array.strides);
  const Tensor local = downloaded(tensor);
  void* data = local.raw_data();
  for (size_t at = 0; at < offsets.size(); ++at) {
    array.cells[at].value = load(array.dtype, data, offsets[at]);
  }
  return array;
}

Tensors to_tensors(const Arrays& arrays) { return each<Tensor>(arrays, to_tensor); }
Arrays to_arrays(const Tensors& tensors) { return each<Array>(tensors, to_array); }

Arguments to_tensors(const ArrayArguments& arguments) {
  return internal::map_tensors<Tensor>(arguments, to_tensor);
}

Slots to_tensors(const ArraySlots& slots) {
  return each<Tensors>(slots, [](const Arrays& slot) { return to_tensors(slot); });
}

ArraySlots to_arrays(const Slots& slots) {
  return each<Arrays>(slots, [](const Tensors& slot) { return to_arrays(slot); });
}

Slots as_slots(const Tensors& tensors) {
  return each<Tensors>(tensors,
                       [](const Tensor& one) { return one.defined() ? Tensors{one} : Tensors{}; });
}

Tensors from_slots(const Slots& slots) {
  return each<Tensor>(slots, [](const Tensors& slot) { return slot.empty() ? Tensor() : slot[0]; });
}

SpecArguments to_specs(const internal::LoadedOp& op, const ArrayArguments& arguments) {
  SpecArguments specs =
      internal::map_tensors<TensorSpec>(arguments, [](const Array& array) { return array.spec(); });
  for (size_t index = 0; index < specs.size(); ++index) {
    if (!internal::is_item(op, static_cast<int>(index))) continue;
    for (const Array& item : arguments[index].tensors) {
      if (item.cells.size() == 1) specs[index].numbers.emplace_back(item.cells[0].value);
    }
  }
  return specs;
}

}  // namespace halograd::check
