#include "schedules/partition/masked_tiles.h"

#include <algorithm>
#include <limits>
#include <map>

namespace halograd::internal {
namespace {

using P = Primitive;

/// What a value is wherever the mask leaves a term out.
enum class Known : uint8_t { Nothing, True, False, Zero, MinusInfinity };

class Proof {
 public:
  Proof(const Definition& definition, const Mask& mask, const std::set<int>& streamed)
      : definition_(definition), mask_(mask), streamed_(streamed) {
    assume(mask.condition, mask.masked);
  }

  /// Whether the slot is the same without the masked columns. Slots come in the order of the steps.
  bool holds_for(int index) {
    const Slot& slot = definition_.variant.slots[index];
    for (const NodeId id : definition_.graph.reachable({slot.value})) {
      const Node node = definition_.graph[id];
      if (!ignores_masked_columns(node)) return false;
      of_nodes_[id] = assumed_.contains(id) ? assumed_[id] : deduce(node);
    }
    const Known value = of_nodes_[slot.value];
    if (streamed_.contains(index)) {
      of_temporaries_[index] = value;
      return true;
    }
    return !contains(slot.axes(), mask_.column) ||
           (value == Known::Zero && !contains(slot.axes(), mask_.row));
  }

 private:
  void assume(NodeId id, bool holds) {
    const Node node = definition_.graph[id];
    assumed_[id] = holds ? Known::True : Known::False;
    if (is_map(node, P::Not)) assume(node.args[0], !holds);
    if (!is_map(node, holds ? P::And : P::Or)) return;
    for (const NodeId arg : node.args) assume(arg, holds);
  }

  bool ignores_masked_columns(const Node& node) {
    if (node.is<ir::Plain, ir::Sorted>() || is_map(node, P::Window)) {
      return false;
    }
    if (node.uniform || !contains(node.over, mask_.column)) return true;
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
        const bool keeps_zero = node.primitive() == P::Add && !contains(node.over, mask_.column);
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
    switch (node.primitive()) {
      case P::Not:
        return is(0, Known::True) ? Known::False : only_if(is(0, Known::False), Known::True);
      case P::And:
      case P::Or: {
        const Known decides = node.primitive() == P::And ? Known::False : Known::True;
        if (is(0, decides) || is(1, decides)) return decides;
        return only_if(is(1, of_nodes_[node.args[0]]), of_nodes_[node.args[0]]);
      }
      case P::Select:
        if (is(0, Known::True)) return of_nodes_[node.args[1]];
        return only_if(is(0, Known::False) || is(1, of_nodes_[node.args[2]]),
                       of_nodes_[node.args[2]]);
      case P::Add:
      case P::Sub:
        if (is(0, Known::MinusInfinity) ||
            (node.primitive() == P::Add && is(1, Known::MinusInfinity)))
          return Known::MinusInfinity;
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
  Mask mask_;
  const std::set<int>& streamed_;
  std::map<NodeId, Known> assumed_;
  std::map<NodeId, Known> of_nodes_;
  std::map<int, Known> of_temporaries_;
};

/// Whether it follows from the positions along two single axes.
bool is_of_two_positions(const Definition& definition, NodeId id) {
  const auto is_single = [&](int axis) {
    return definition.variant.axes[axis].min_rank == 1 &&
           definition.variant.axes[axis].max_rank == 1;
  };
  const auto is_other = [](const Node& node) {
    return !node.uniform && !node.is<ir::Map, ir::Coordinate>();
  };
  const std::vector<int> axes = members(definition.graph[id].axes);
  return axes.size() == 2 && std::ranges::all_of(axes, is_single) &&
         !definition.graph.any_of(id, is_other);
}

}  // namespace

Mask find_mask(const Definition& definition, const std::vector<int>& written,
               const std::set<int>& streamed, AxisSet blocked) {
  const Graph& graph = definition.graph;
  for (const NodeId id : graph.reachable(definition.values_of(written))) {
    if (!is_map(graph[id], P::Select) || !is_of_two_positions(definition, graph[id].args[0]))
      continue;
    const NodeId condition = graph[id].args[0];
    const std::vector<int> axes = members(graph[condition].axes);
    for (const Mask& mask :
         {Mask{axes[0], axes[1], condition, true}, Mask{axes[0], axes[1], condition, false},
          Mask{axes[1], axes[0], condition, true}, Mask{axes[1], axes[0], condition, false}}) {
      Proof proof(definition, mask, streamed);
      if (contains(blocked, mask.row) &&
          std::ranges::all_of(written, [&](int each) { return proof.holds_for(each); }))
        return mask;
    }
  }
  return {};
}

}  // namespace halograd::internal
