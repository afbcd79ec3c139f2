// Valid calls of an op, drawn from its descriptor.
#pragma once

#include "cli/check/array.h"
#include "cli/check/shapes.h"

namespace halograd::check {

enum class Filling : uint8_t {
  Spread,     ///< Over the slot's domain.
  Tied,       ///< From a few multiples of 0.5.
  NonFinite,  ///< Some are NaN or infinite.
};

struct Style {
  Extents extents = Extents::Small;
  Filling values = Filling::Spread;
  bool strided = false;
  bool mixed_dtypes = false;
  bool unaligned = false;
  double effort = 1;  ///< Multiplies the work that the reference may have to do.
  internal::NodeId route = internal::kNone;  ///< For Extents::Route: one of the twin's routes.
};

class Sample {
 public:
  /// Throws a Failure if the op refuses every draw.
  Sample(const internal::LoadedOp& loaded, const internal::Variant& chosen, DType dtype,
         const Style& style, Random& source);

  [[nodiscard]] internal::BoundCall bind() const {
    return {op.loaded(), to_specs(op.loaded(), arguments)};
  }
  /// Null for an attribute, and for a tensor that is read as a number.
  [[nodiscard]] const internal::Slot* slot_of(size_t parameter) const;
  /// Whether the call has a VJP and a JVP.
  [[nodiscard]] bool is_differentiable() const;
  [[nodiscard]] bool has_jvp() const { return op.loaded().jvp != internal::Source::None; }

  /// Values from [-1, 1].
  Array draw_like(const TensorSpec& spec);
  /// One for each output that has a derivative.
  Arrays draw_cotangents();
  /// One for each argument that has a derivative.
  ArraySlots draw_tangents();
  /// Strides in which no two elements share memory.
  Sizes draw_strides(const Sizes& shape);

  Op op;
  const internal::Variant& variant;
  Random& random;
  ArrayArguments arguments;

 private:
  bool try_draw(DType dtype, Extents extents, double effort);
  void choose_dtypes(SpecArguments& specs, DType dtype);
  void fill(Array& array, double low, double high, Filling values);
  bool fill_input(Array& array, const internal::Slot& slot, const internal::Binding& entry);
  void lay_out(Array& array, bool may_repeat);
  void add_attributes_as_indices();

  Style style_;
};

/// As in "self=f32[2,3] strides [1,2] dim=0".
std::string describe(const internal::LoadedOp& op, const ArrayArguments& arguments);

}  // namespace halograd::check
