#include "runtime/plan/pieces.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/frame.h"

namespace halograd::internal {
namespace {

/// What an op's graph does along one axis.
class AlongAxis {
 public:
  AlongAxis(const Variant& variant, int axis)
      : variant_(variant), axis_(axis), mixed_(variant.nodes.size()) {
    // Operands come before the nodes that use them.
    for (size_t id = 0; id < mixed_.size(); ++id) mixed_[id] = mixes(variant.nodes[id]);
  }

  [[nodiscard]] bool can_cut(const Slot& written) const {
    return contains(written.axes(), axis_) ? !mixed_[written.value] : adds_up(written.value);
  }

 private:
  /// Whether the node's value depends on other positions along the axis, or on where it is.
  [[nodiscard]] bool mixes(const Node& node) const {
    if (node.uniform) return false;
    const bool varies = contains(node.axes, axis_);
    if (contains(node.over, axis_) || node.is<ir::Plain>() ||
        (node.is<ir::Coordinate>() && varies)) {
      return true;
    }
    return std::ranges::any_of(node.args, [&](NodeId arg) {
      return mixed_[arg] || (!varies && contains(variant_.nodes[arg].axes, axis_));
    });
  }

  /// Whether the node is the sum of its values on the pieces.
  [[nodiscard]] bool adds_up(NodeId id) const {
    const Node& node = variant_.nodes[id];
    if (node.type == ValueType::Boolean) return false;
    if (node.is<ir::Reduce>()) {
      return node.primitive() == Primitive::Add && contains(node.over, axis_) &&
             !mixed_[node.args[0]];
    }
    if (!node.is<ir::Map>()) return false;
    const auto scales = [&](size_t sum, size_t factor) {
      return variant_.nodes[node.args[factor]].uniform && adds_up(node.args[sum]);
    };
    if (node.primitive() == Primitive::Select) {
      const auto fits = [&](NodeId arm) { return is_nothing(variant_.nodes[arm]) || adds_up(arm); };
      return variant_.nodes[node.args[0]].uniform && fits(node.args[1]) && fits(node.args[2]);
    }
    if (node.primitive() == Primitive::Mul) return scales(0, 1) || scales(1, 0);
    return node.primitive() == Primitive::Div && node.type == ValueType::Real && scales(0, 1);
  }

  const Variant& variant_;
  int axis_;
  std::vector<bool> mixed_;
};

bool can_cut(const Variant& variant, const Step& step, int axis) {
  const auto is_fixed = [&](const Loop& loop) {
    return loop.fixed != 0 && contains(loop.axes, axis);
  };
  if (std::ranges::any_of(step.forms[0].loops, is_fixed)) return false;
  const AlongAxis along(variant, axis);
  return std::ranges::all_of(step.writes, [&](int slot) {
    // The pieces of a sum would each need the result so far.
    const bool is_reread = std::ranges::count(step.reads, slot) != 0;
    return along.can_cut(variant.slots[slot]) &&
           (!is_reread || contains(variant.slots[slot].axes(), axis));
  });
}

/// A small build may lack the op.
bool can_add(DType dtype) {
  try {
    Plan trial("add", 0);
    const Operand zero = plan_constant(trial, 0, dtype, {1});
    plan_library_op(trial, "add", {zero, zero}, zero);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::OutOfMemory) throw;
    return false;
  }
}

}  // namespace

int dim_of_pieces(const Geometry& geometry, const Step& step) {
  // Each piece packs or adds up the other tensors again.
  constexpr int64_t kDwarfs = 12;
  // This bounds the size of the plan.
  constexpr int64_t kMostElements = int64_t{1} << 29;
  const Variant& variant = *geometry.call.variant;
  const Dims dims = geometry.dims_of(axis_bit(step.pieces));
  int64_t along = 0;
  int64_t others = 0;
  for (const Buffer& buffer : step.forms[0].buffers) {
    const AxisSet axes = variant.slots[buffer.slot].axes();
    (contains(axes, step.pieces) ? along : others) +=
        std::min(geometry.size(geometry.dims_of(axes)), kMostElements);
  }
  if (along <= kDwarfs * others || along >= kMostElements || dims.empty() ||
      !can_cut(variant, step, step.pieces))
    return kNone;
  const bool is_summed = !contains(variant.slots[step.writes[0]].axes(), step.pieces);
  return !is_summed || can_add(compute_dtype(geometry.call.dtype)) ? dims.back() : kNone;
}

int dim_to_cut(const Geometry& geometry, const Step& step) {
  const Variant& variant = *geometry.call.variant;
  int best = kNone;
  int64_t furthest = 0;
  for (const Buffer& buffer : step.forms[0].buffers) {
    for (const int dim : geometry.dims_of(variant.slots[buffer.slot].axes())) {
      const int64_t reach =
          geometry.extents[dim] * std::max<int64_t>(std::abs(geometry.stride(buffer.slot, dim)), 1);
      if (reach <= furthest || !can_cut(variant, step, geometry.axis_of(dim))) continue;
      best = dim;
      furthest = reach;
    }
  }
  return best;
}

}  // namespace halograd::internal
