// A call whose arguments have been checked, with its variant, dtypes and output shapes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/packs/registry.h"
#include "runtime/shapes/binding.h"

namespace halograd::internal {

class BoundCall {
 public:
  /// With `partial`, arguments may be left out as long as the outputs do not depend on them.
  BoundCall(const LoadedOp& loaded, SpecArguments given, bool partial = false);
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;
  ~BoundCall() = default;

  /// After the numbers of parameters that hold values have changed in `arguments`.
  void check_values_again();

  /// Whether the op is stated in other ops, and so has no kernels for its outputs.
  [[nodiscard]] bool is_composite() const {
    return !output_slots.empty() && variant->slots[output_slots[0]].value == kNone;
  }
  /// The dtype of a slot that kernels write.
  [[nodiscard]] DType dtype_of(const Slot& slot, const Binding& entry) const;
  /// Whether an input of another dtype is rounded to the call's before it is computed on, as in
  /// ATen.
  [[nodiscard]] bool rounds_first(const Slot& slot) const;
  /// Whether a number stands for the tensor.
  [[nodiscard]] bool is_number(const Slot& slot) const {
    return !arguments[slot.parameter].numbers.empty();
  }
  /// Where each entry's part starts in a joined output.
  [[nodiscard]] Sym joined_offset(const Slot& slot, const Binding& entry) const;

  const LoadedOp& op;
  SpecArguments arguments;  ///< One for each parameter, with defaults filled in.
  const Variant* variant = nullptr;
  DType dtype = DType::F32;
  size_t list_length = 1;
  std::vector<Binding> entries;
  std::vector<int> output_slots;
  std::vector<std::optional<TensorSpec>> outputs;
  std::vector<Constraint> constraints;

 private:
  void normalize_arguments(bool partial);
  void choose_variant();
  void choose_dtype();
  void check_index_dtype(const Slot& slot, DType given) const;
  void fit_numbers_to_dtype();
  void bind_entries();
  [[nodiscard]] std::optional<TensorSpec> output_spec(const Slot& slot);

  std::map<int, std::vector<Sym>> joined_offsets_;  ///< By axis and entry.
};

/// The arguments with `convert` applied to each tensor.
template <class To, class From, class Convert>
std::vector<ArgumentOf<To>> map_tensors(const std::vector<ArgumentOf<From>>& arguments,
                                        Convert convert) {
  std::vector<ArgumentOf<To>> mapped(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    for (const From& tensor : arguments[index].tensors)
      mapped[index].tensors.push_back(convert(tensor));
    mapped[index].numbers = arguments[index].numbers;
    mapped[index].dtype = arguments[index].dtype;
    mapped[index].given = arguments[index].given;
  }
  return mapped;
}

[[noreturn]] void refuse_overflow(const OpDescriptor& op);

/// The slot that reads an argument, or kNone for an attribute.
int slot_of_parameter(const Variant& variant, size_t parameter);

Sizes to_sizes(const std::vector<Sym>& shape);

/// The dtype of the tensor that a number stands for. It holds the number exactly.
DType dtype_of_number(const Sym& number);

Arithmetic arithmetic_of(DType dtype);

/// Whether the op takes inputs of this dtype.
bool takes_dtype(const OpDescriptor& op, DType dtype);

/// ATen's promotion of two dtypes of tensors that have dimensions.
DType promote(DType a, DType b);

/// Inference that tries every variant if the argument that selects one is left out.
Inference infer(const LoadedOp& op, const SpecArguments& arguments);

}  // namespace halograd::internal
