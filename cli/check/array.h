// Tensors as the checks hold them: plain doubles, each with a bound on its rounding error. They go
// to and from memory without the runtime's copy kernels, which are under test too.
#pragma once

#include <bit>
#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/shapes/bound_call.h"

namespace halograd::check {

/// What a check throws when the op is wrong.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What a cell passes on to all that is computed from it.
enum Taint : uint8_t {
  kOutside = 1,     ///< A read outside a tensor.
  kOutOfRange = 2,  ///< An overflow that the reference cannot follow, so any value may be right.
};

struct Cell {
  double value = 0;
  double error = 0;  ///< How far a correct kernel may be from `value`.
  uint8_t taints = 0;
  /// A hash of how it was computed. Equal values that were reached in other ways may round apart.
  uint32_t lineage = 0;

  void descend_from(const Cell& operand) {
    const uint64_t bits = std::bit_cast<uint64_t>(operand.value) + operand.lineage;
    lineage = ((bits ^ bits >> 32) + lineage + 1) * 0x9e3779b97f4a7c15 >> 32;
  }

  /// Rounding decides whether it is NaN or one of the infinities.
  [[nodiscard]] bool is_any_non_finite() const {
    return !std::isfinite(value) && std::isinf(error);
  }
};

struct Array {
  Array() = default;
  /// Zeros.
  Array(DType type, Sizes extents);
  explicit Array(const TensorSpec& spec);

  [[nodiscard]] TensorSpec spec() const { return {dtype, {shape.begin(), shape.end()}}; }

  bool defined = false;
  DType dtype = DType::F32;
  Sizes shape;
  Sizes strides;            ///< Of the tensors that are made from it.
  std::vector<Cell> cells;  ///< In row-major order, whatever the strides.
  int64_t offset = 0;       ///< Elements between those tensors and an aligned address.
  bool on_cpu = false;      ///< They stay there, whichever device is checked.
};

using Arrays = std::vector<Array>;
using ArraySlots = std::vector<Arrays>;
using ArrayArguments = std::vector<ArgumentOf<Array>>;

int64_t element_count(const Sizes& shape);
/// The offset of each element, in row-major order.
Sizes offsets_of(const Sizes& shape, const Sizes& strides);

/// The gap between 1 and the next number; 0 for integers.
double epsilon(DType dtype);
double largest_finite(DType dtype);
/// Floating dtypes round to the nearest, and integers truncate and wrap.
double round_to(DType dtype, double value);
/// The cell once it is stored as `dtype`. A real number keeps its value, and its error grows.
Cell stored_as(DType dtype, Cell cell);

/// More than any vector's width.
inline constexpr int64_t kGuardElements = 80;

/// A tensor amid memory that holds a marker, which reads as NaN in the floating dtypes.
class GuardedTensor {
 public:
  /// With the array's shape and strides. Its elements hold the marker too.
  GuardedTensor(const Array& layout, int64_t margin);

  /// On the device that is checked.
  [[nodiscard]] const Tensor& tensor() const { return placed_view_; }
  void write(const Array& values) const;
  [[nodiscard]] bool is_untouched() const;
  /// Whether all but the tensor's own elements is untouched. Overwrites those.
  [[nodiscard]] bool erase_and_check_guards() const;

 private:
  void upload() const;
  void download() const;
  [[nodiscard]] bool holds_only_markers() const;

  Tensor memory_;
  Tensor view_;
  // On the CPU, the same two.
  Tensor placed_memory_;
  Tensor placed_view_;
};

/// These keep what is undefined so.
Tensor to_tensor(const Array& array);
Array to_array(const Tensor& tensor);
Tensors to_tensors(const Arrays& arrays);
Arrays to_arrays(const Tensors& tensors);
Arguments to_tensors(const ArrayArguments& arguments);
Slots to_tensors(const ArraySlots& slots);
ArraySlots to_arrays(const Slots& slots);

/// One slot for each tensor, and back.
Slots as_slots(const Tensors& tensors);
Tensors from_slots(const Slots& slots);

/// With the values of the tensors that the op reads as numbers.
SpecArguments to_specs(const internal::LoadedOp& op, const ArrayArguments& arguments);

}  // namespace halograd::check
