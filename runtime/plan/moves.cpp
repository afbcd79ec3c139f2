#include "runtime/plan/moves.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/plan/copy.h"

namespace halograd::internal {
namespace {

/// The part of the result that a source covers.
class Box {
 public:
  Box(const Geometry& geometry, int result)
      : geometry_(geometry), nodes_(geometry.call.variant->nodes), result_(result) {}

  /// False unless `value` is a load that is shifted or reversed, or put at one position.
  bool find(const Node& value) {
    const bool is_gather = value.is<ir::Gather>();
    if (!is_gather && !is_map(value, Primitive::Select)) return false;
    const Node& source = nodes_[value.args[is_gather ? 0 : 1]];
    if (!source.is<ir::Load>()) return false;
    source_ = source.as<ir::Load>().slot;
    if (geometry_.views[source_].dtype != geometry_.views[result_].dtype) return false;
    around_ = is_gather ? gather_fill(value) : value.args[2];
    AxisSet left = geometry_.call.variant->slots[result_].axes();
    const AxisSet passed = source.axes & ~value.over;
    if (is_gather) {
      for (const auto& [axis, index] : indices_of(value)) {
        if (!slide(axis, index, left, passed)) return false;
      }
    } else if (!pin(nodes_[value.args[0]], left, passed)) {
      return false;
    }
    for (const int dim : geometry_.dims_of(left)) {
      const int64_t step =
          contains(passed, geometry_.axis_of(dim)) ? geometry_.stride(source_, dim) : 0;
      dims_.push_back({geometry_.extents[dim], geometry_.stride(result_, dim), step});
    }
    return true;
  }

  /// False if what lies around the box is neither a tensor nor a plain number.
  bool plan(Plan& plan) const {
    const Operand whole = geometry_.operand(result_);
    int64_t covered = 1;
    for (const CopyDim& dim : dims_) covered *= dim.extent;
    if (covered != whole.layout->numel) {
      const std::optional<Operand> around = operand_around(plan, whole);
      if (!around) return false;
      plan_copy(plan, whole, *around);
    }
    const DType dtype = whole.layout->dtype;
    const auto bytes = static_cast<int64_t>(element_size(dtype));
    plan_copy(plan, {whole.address + to_ * bytes, dtype},
              {geometry_.views[source_].address + from_ * bytes, dtype}, dims_);
    return true;
  }

 private:
  /// `step` times the position along `axis`, plus `start`.
  struct Line {
    int axis = kNone;
    int64_t step = 0;
    int64_t start = 0;
  };

  [[nodiscard]] std::optional<Line> line_of(NodeId id) const {
    constexpr int64_t kFar = int64_t{1} << 40;
    const Node& node = nodes_[id];
    if (node.type != ValueType::Integer) return {};
    if (node.uniform) {
      if (is_of_block(id)) return {};
      const int64_t start = geometry_.entry.evaluate(id).integer();
      return start > -kFar && start < kFar ? std::optional(Line{.start = start}) : std::nullopt;
    }
    if (node.is<ir::Coordinate>() && std::has_single_bit(node.axes))
      return Line{std::countr_zero(node.axes), 1};
    if (!is_map(node, Primitive::Add) && !is_map(node, Primitive::Sub)) return {};
    const std::optional<Line> a = line_of(node.args[0]);
    const std::optional<Line> b = line_of(node.args[1]);
    if (!a || !b || (a->axis != kNone && b->axis != kNone)) return {};
    const int sign = node.primitive() == Primitive::Add ? 1 : -1;
    return Line{std::max(a->axis, b->axis), a->step + sign * b->step, a->start + sign * b->start};
  }

  [[nodiscard]] bool is_of_block(NodeId id) const {
    return nodes_[id].is<ir::BlockStart>() ||
           std::ranges::any_of(nodes_[id].args, [&](NodeId arg) { return is_of_block(arg); });
  }

  /// The source's `axis` is read at `index`.
  bool slide(int axis, NodeId index, AxisSet& left, AxisSet passed) {
    const std::optional<Line> line = line_of(index);
    if (!line || line->axis == kNone || !contains(left & ~passed, line->axis)) return false;
    left &= ~axis_bit(line->axis);
    const std::span<const int64_t> to = geometry_.extents_of(line->axis);
    const std::span<const int64_t> from = geometry_.extents_of(axis);
    const int64_t size = geometry_.size(geometry_.dims_of(axis_bit(axis)));
    const bool covers_all =
        line->start == (line->step > 0 ? 0 : size - 1) && std::ranges::equal(to, from);
    if (!covers_all && (to.size() != 1 || from.size() != 1)) return false;
    for (int dim = 0; dim < std::ssize(to); ++dim) {
      const int64_t start = !covers_all ? line->start : line->step > 0 ? 0 : from[dim] - 1;
      const int64_t first = std::max<int64_t>(0, line->step > 0 ? -start : start - from[dim] + 1);
      const int64_t end = std::min(to[dim], line->step > 0 ? from[dim] - start : start + 1);
      const int64_t to_stride = geometry_.stride(result_, geometry_.index_of({line->axis, dim}));
      const int64_t from_stride = geometry_.stride(source_, geometry_.index_of({axis, dim}));
      if (end <= first) return false;
      dims_.push_back({end - first, to_stride, from_stride * line->step});
      to_ += first * to_stride;
      from_ += (start + first * line->step) * from_stride;
    }
    return true;
  }

  /// The source stands where `condition` holds.
  bool pin(const Node& condition, AxisSet& left, AxisSet passed) {
    if (!is_map(condition, Primitive::Equal)) return false;
    std::optional<Line> place = line_of(condition.args[0]);
    std::optional<Line> wanted = line_of(condition.args[1]);
    if (place && place->axis == kNone) std::swap(place, wanted);
    if (!place || !wanted || place->axis == kNone || wanted->axis != kNone ||
        !contains(left & ~passed, place->axis))
      return false;
    const std::span<const int64_t> extents = geometry_.extents_of(place->axis);
    const int64_t position = (wanted->start - place->start) * place->step;
    if (extents.size() != 1 || position < 0 || position >= extents[0]) return false;
    left &= ~axis_bit(place->axis);
    to_ += position * geometry_.stride(result_, geometry_.index_of({place->axis, 0}));
    return true;
  }

  [[nodiscard]] std::optional<Operand> operand_around(Plan& plan, const Operand& whole) const {
    constexpr double kExact = 0x1p53;
    if (around_ == kNone) return {};
    const Node& node = nodes_[around_];
    const DType dtype = whole.layout->dtype;
    if (node.is<ir::Load>()) {
      const int slot = node.as<ir::Load>().slot;
      if (geometry_.views[slot].dtype != dtype) return {};
      return geometry_.operand(slot,
                               geometry_.dims_of(geometry_.call.variant->slots[result_].axes()));
    }
    if (!node.uniform || is_of_block(around_)) return {};
    const double number = geometry_.entry.evaluate(around_).real();
    if (!is_floating(dtype) && !(std::abs(number) < kExact && number == std::trunc(number)))
      return {};
    return plan_constant(plan, number, dtype, whole.layout->shape);
  }

  const Geometry& geometry_;
  const std::vector<Node>& nodes_;
  int result_;
  int source_ = kNone;
  NodeId around_ = kNone;
  std::vector<CopyDim> dims_;
  int64_t to_ = 0, from_ = 0;  ///< Where the box starts, in elements.
};

}  // namespace

bool plan_as_copies(Plan& plan, const Geometry& geometry, const Step& step) {
  constexpr int64_t kFewestElements = 256;
  constexpr int64_t kShortRow = 16;
  if (plan.is_on_device() || step.blocked != 0 || step.writes.size() != 1 || step.forms[0].in_place)
    return false;
  const int result = step.writes[0];
  const Slot& slot = geometry.call.variant->slots[result];
  const Dims dims = geometry.dims_of(slot.axes());
  if (geometry.size(dims) < kFewestElements || slot.role == Role::NewState) return false;
  const auto is_short_row = [&](int dim) {
    return geometry.stride(result, dim) == 1 && geometry.extents[dim] < kShortRow;
  };
  const DType dtype = geometry.views[result].dtype;
  if (dtype == compute_dtype(dtype) && std::ranges::none_of(dims, is_short_row)) return false;
  Box box(geometry, result);
  return box.find(geometry.call.variant->nodes[slot.value]) && box.plan(plan);
}

}  // namespace halograd::internal
