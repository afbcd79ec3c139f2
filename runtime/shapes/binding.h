// The shape rule: matches arguments against an op's descriptor. Real calls and symbolic inference
// both go through it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "halograd/op.h"
#include "ops/ir/descriptor.h"

namespace halograd::internal {

/// 0 for bool, 1 for integers, 2 for floating point.
inline int category(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

/// One of the dimensions that an op's axes stand for in a call.
struct DimRef {
  int axis = kNone;  ///< kNone for a dimension of size 1 that is only kept in a shape.
  int index = 0;
};

/// The dimensions behind each dimension of a tensor, outermost first.
using Placement = std::vector<std::vector<DimRef>>;

/// Whether the parameter's numbers are values: such as a learning rate or a seed, which may differ
/// in every call and seldom bear on sizes.
inline bool holds_values(const Parameter& parameter) {
  return parameter.kind == ParameterKind::Real || parameter.kind == ParameterKind::Tensor ||
         parameter.seed;
}

/// What symbolic sizes must satisfy.
struct Constraint {
  [[nodiscard]] std::string text() const { return condition.text() + " (" + argument + ")"; }

  Sym condition;
  std::string argument;
};

/// The sizes of one entry of a call: the only one, unless the op takes lists of tensors.
class Binding {
 public:
  Binding(const OpDescriptor& op, const Variant& variant, const SpecArguments& arguments,
          size_t entry, DType dtype);

  /// The position of this entry in the lists.
  [[nodiscard]] size_t entry() const { return entry_; }
  [[nodiscard]] const std::vector<Sym>& extents(int axis) const { return axes_[axis].extents; }
  [[nodiscard]] Sym extent(const DimRef& dim) const;
  [[nodiscard]] Placement placement(const Slot& slot) const;
  [[nodiscard]] std::vector<Sym> shape(const Slot& slot) const;
  /// The dimension of `slot` that its `joined_along` axis is.
  [[nodiscard]] int joined_dim(const Slot& slot) const;
  /// The value of a uniform node, for a decision or a size.
  [[nodiscard]] Sym evaluate(NodeId id) const;
  /// The same for what is evaluated again whenever values change. `block_starts` is by axis.
  [[nodiscard]] Sym scalar(NodeId id, std::span<const int64_t> block_starts = {}) const;
  /// The input's entry, or null if it is absent.
  [[nodiscard]] const TensorSpec* input(const Slot& slot) const;

  /// Whether evaluate() has read a value, so that what was decided holds for that value only.
  [[nodiscard]] bool depends_on_values() const { return depends_on_values_; }
  /// After values have changed in the arguments.
  void check_requirements_again();
  /// Refuses the call unless the requirement holds, or may hold for some symbols.
  Sym check(const Requirement& requirement) const;

  [[nodiscard]] const std::vector<Constraint>& constraints() const { return constraints_; }

 private:
  struct BoundAxis {
    bool bound = false;
    std::vector<Sym> extents;
    std::vector<bool> picked;  ///< For a split run: which of its dimensions went to the other half.
    std::string source;        ///< The argument that gave the extents.
  };

  [[nodiscard]] std::vector<Sym> numbers(int parameter) const;
  [[nodiscard]] Sym evaluate_trait(const ir::Trait& trait) const;
  [[nodiscard]] Sym evaluate_leaf(const Node& node) const;
  [[nodiscard]] bool reads_value(NodeId id) const;
  [[nodiscard]] bool can_evaluate(NodeId id) const;
  void check_requirements(bool finally);
  void bind_computed_axes();
  void bind_inputs();
  void bind_broadcast(const Slot& slot);
  void bind_shape(const Slot& slot, const std::vector<Sym>& shape);
  [[nodiscard]] std::optional<int> known_rank(const Term& term) const;
  [[nodiscard]] std::vector<int> term_ranks(const Slot& slot, const std::vector<Sym>& shape) const;
  void bind_term(const Slot& slot, const Term& term, const std::vector<Sym>& shape, int first,
                 int rank);
  void bind_product(const Slot& slot, const Term& term, const Sym& extent, int dim);
  void bind_replaced(const Slot& slot, const Term& term, const std::vector<Sym>& extents);
  void bind_run(const std::string& source, int axis, std::vector<Sym> extents);
  /// Which of `rank` dimensions go to the axis `part`.
  [[nodiscard]] std::vector<bool> picked_dims(const std::string& source, int part,
                                              int64_t rank) const;
  [[nodiscard]] Sym extent_of_one(const Node& node) const;
  void place_term(const Term& term, Placement& placement) const;
  /// Requires two extents to be equal, and gives the more informative one.
  Sym unify(const Slot& slot, int dim, const Sym& found, const Sym& expected,
            const std::string& source);
  void constrain(const std::string& argument, const Sym& condition);
  [[noreturn]] void refuse(const std::string& argument, const std::string& why,
                           ErrorKind kind = ErrorKind::InvalidArgument) const;

  const OpDescriptor& op_;
  const Variant& variant_;
  const SpecArguments& arguments_;
  size_t entry_;
  DType dtype_;
  mutable bool depends_on_values_ = false;
  std::vector<BoundAxis> axes_;
  std::vector<bool> checked_;  ///< For each requirement.
  std::vector<Constraint> constraints_;
};

}  // namespace halograd::internal
