#include "schedules/partition/triangles.h"

#include <algorithm>
#include <limits>
#include <map>

namespace halograd::internal {
namespace {

using P = Primitive;

/// What a value is wherever the column is beyond all rows of a block.
enum class Known : uint8_t { Nothing, True, False, Zero, MinusInfinity };

/// For `row < column` and its opposite `column <= row`.
Triangle compared_axes(const Definition& definition, const Node& node) {
  if (!is_map(node, P::Less) && !is_map(node, P::LessEqual)) return {};
  std::vector<int> axes;
  for (const NodeId arg : node.args) {
    const Node side = definition.graph[arg];
    if (!side.is<ir::Coordinate>()) return {};
    const int axis = members(side.axes)[0];
    const AxisInfo& info = definition.variant.axes[axis];
    if (info.min_rank != 1 || info.max_rank != 1) return {};
    axes.push_back(axis);
  }
  return node.primitive() == P::Less ? Triangle{axes[0], axes[1]} : Triangle{axes[1], axes[0]};
}

class Proof {
 public:
  Proof(const Definition& definition, const Triangle& triangle)
      : definition_(definition), triangle_(triangle) {}

  /// Whether the slot is the same without the columns beyond. Slots come in the order of the steps.
  bool holds_for(int index) {
    const Slot& slot = definition_.variant.slots[index];
    for (const NodeId id : definition_.graph.reachable({slot.value})) {
      const Node node = definition_.graph[id];
      if (!ignores_columns_beyond(node)) return false;
      of_nodes_[id] = id == triangle_.when ? Known::True : deduce(node);
    }
    const Known value = of_nodes_[slot.value];
    if (slot.role == Role::Temporary) {
      of_temporaries_[index] = value;
      return true;
    }
    return !contains(slot.axes(), triangle_.column) ||
           (value == Known::Zero && !contains(slot.axes(), triangle_.row));
  }

 private:
  bool ignores_columns_beyond(const Node& node) {
    if (node.is<ir::Plain, ir::Sorted>() || is_map(node, P::Window)) {
      return false;
    }
    if (node.uniform || !contains(node.over, triangle_.column)) return true;
    if (!node.is<ir::Reduce>()) return false;
    const Known term = of_nodes_[node.args[0]];
    return (node.primitive() == P::Add && term == Known::Zero) ||
           (node.primitive() == P::Max && term == Known::MinusInfinity);
  }

  Known deduce(const Node& node) {
    switch (node.kind()) {
      case kKind<ir::Zero>:
        return Known::Zero;
      case kKind<ir::Constant>:
        if (node.type != ValueType::Real) return Known::Nothing;
        if (is_constant(node, -std::numeric_limits<double>::infinity()))
          return Known::MinusInfinity;
        return is_nothing(node) ? Known::Zero : Known::Nothing;
      case kKind<ir::Load>:
        return of_temporaries_[node.as<ir::Load>().slot];
      case kKind<ir::Reduce>: {
        const bool keeps_zero =
            node.primitive() == P::Add && !contains(node.over, triangle_.column);
        return keeps_zero && of_nodes_[node.args[0]] == Known::Zero ? Known::Zero : Known::Nothing;
      }
      case kKind<ir::Map>:
        return deduce_map(node);
      default:
        return Known::Nothing;
    }
  }

  /// What a masked term is combined with counts as finite.
  Known deduce_map(const Node& node) {
    const auto is = [&](size_t arg, Known value) { return of_nodes_[node.args[arg]] == value; };
    const auto only_if = [](bool holds, Known value) { return holds ? value : Known::Nothing; };
    const Triangle compared = compared_axes(definition_, node);
    if (compared.row == triangle_.row && compared.column == triangle_.column) {
      return node.primitive() == P::Less ? Known::True : Known::False;
    }
    switch (node.primitive()) {
      case P::And:
        return only_if(is(0, Known::True) && is(1, Known::True), Known::True);
      case P::Select:
        if (is(0, Known::True)) return of_nodes_[node.args[1]];
        return only_if(is(0, Known::False), of_nodes_[node.args[2]]);
      case P::Add:
      case P::Sub:
        if (is(0, Known::MinusInfinity)) return Known::MinusInfinity;
        return only_if(is(0, Known::Zero) && is(1, Known::Zero), Known::Zero);
      case P::Mul:
        return only_if(is(0, Known::Zero) || is(1, Known::Zero), Known::Zero);
      case P::Div:
      case P::Neg:
        return only_if(is(0, Known::Zero), Known::Zero);
      case P::Function:
        return only_if(is_function(node, Math::exp) && is(0, Known::MinusInfinity), Known::Zero);
      default:
        return Known::Nothing;
    }
  }

  const Definition& definition_;
  Triangle triangle_;
  std::map<NodeId, Known> of_nodes_;
  std::map<int, Known> of_temporaries_;
};

/// The mask that a condition is: a comparison of coordinates, perhaps under a flag.
Triangle as_mask(const Definition& definition, const Node& condition) {
  if (!is_map(condition, P::And)) return compared_axes(definition, condition);
  const size_t flag = definition.graph[condition.args[0]].uniform ? 0 : 1;
  if (!definition.graph[condition.args[flag]].uniform) return {};
  Triangle mask = compared_axes(definition, definition.graph[condition.args[1 - flag]]);
  mask.when = condition.args[flag];
  return mask;
}

}  // namespace

Triangle find_triangle(const Definition& definition, const std::vector<int>& written,
                       AxisSet blocked) {
  for (const int slot : written) {
    for (const NodeId id : definition.graph.reachable({definition.variant.slots[slot].value})) {
      const Triangle mask = as_mask(definition, definition.graph[id]);
      if (mask.row == kNone || mask.row == mask.column || !contains(blocked, mask.row)) continue;
      Proof proof(definition, mask);
      if (std::ranges::all_of(written, [&](int each) { return proof.holds_for(each); }))
        return mask;
    }
  }
  return {};
}

}  // namespace halograd::internal
