#include "schedules/partition/blocks.h"

#include <algorithm>

#include "schedules/partition/triangles.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// Whether the slot is a sum along `axis` up to a factor, so that its blocks can be added.
bool adds_up(const Graph& graph, NodeId id, int axis) {
  const Node node = graph[id];
  if (node.is<ir::Reduce>()) return node.primitive() == P::Add && contains(node.over, axis);
  if (is_map(node, P::Add)) {
    return adds_up(graph, node.args[0], axis) && adds_up(graph, node.args[1], axis);
  }
  if (is_map(node, P::Select)) {
    const auto fits = [&](NodeId arm) {
      return is_nothing(graph[arm]) || adds_up(graph, arm, axis);
    };
    return graph[node.args[0]].uniform && fits(node.args[1]) && fits(node.args[2]);
  }
  if (!is_map(node, P::Mul)) return false;
  return (graph[node.args[0]].uniform && adds_up(graph, node.args[1], axis)) ||
         (graph[node.args[1]].uniform && adds_up(graph, node.args[0], axis));
}

bool can_cut_along(const Definition& definition, const Slot& slot, int axis) {
  const Graph& graph = definition.graph;
  const auto crosses = [&](const Node& node) {
    return !node.uniform && (contains(node.over, axis) || node.is<ir::Plain, ir::Sorted>() ||
                             is_map(node, P::Window) ||
                             (node.is<ir::Coordinate>() && contains(node.axes, axis) &&
                              definition.variant.axes[axis].max_rank > 1));
  };
  if (contains(slot.axes(), axis)) return !graph.any_of(slot.value, crosses);
  if (slot.role == Role::Temporary || !adds_up(graph, slot.value, axis)) return false;
  return !graph.any_of(slot.value, [&](const Node& node) {
    return node.is<ir::Reduce>() ? graph.any_of(node.args[0], crosses) : false;
  });
}

/// A block must be one stretch of each dimension, so a product's outer axis is cut first.
bool outer_axes_go_first(const Variant& variant, AxisSet blocked, int axis) {
  for (const Slot& slot : variant.slots) {
    for (const Term& term : slot.shape) {
      if (term.kind == Term::Kind::Product && term.axes[1] == axis &&
          !contains(blocked, term.axes[0])) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Blocking split_into_blocks(Definition& definition, const std::vector<std::vector<int>>& steps) {
  Variant& variant = definition.variant;
  Graph& graph = definition.graph;
  std::vector<int> written;
  for (const std::vector<int>& step : steps)
    written.insert(written.end(), step.begin(), step.end());
  const auto outgrows = [&](int slot) {
    return variant.slots[slot].role == Role::Temporary &&
           std::none_of(variant.slots.begin(), variant.slots.end(), [&](const Slot& other) {
             return other.role != Role::Temporary && !other.broadcasts &&
                    is_subset(variant.slots[slot].axes(), other.axes());
           });
  };
  if (std::none_of(written.begin(), written.end(), outgrows)) return {};

  AxisSet blocked = 0;
  for (int axis = 0; axis < static_cast<int>(variant.axes.size()); ++axis) {
    const auto allows = [&](int slot) {
      return can_cut_along(definition, variant.slots[slot], axis);
    };
    if (std::all_of(written.begin(), written.end(), allows) &&
        outer_axes_go_first(variant, blocked, axis)) {
      blocked |= axis_bit(axis);
    }
  }
  const Triangle triangle = find_triangle(definition, written, blocked);
  for (const int slot : written) {
    variant.slots[slot].value = graph.substitute(variant.slots[slot].value, [&](NodeId id) {
      const Node node = graph[id];
      if (!node.is<ir::Coordinate>() || (node.axes & blocked) == 0) return kNone;
      const NodeId start = graph.intern({.operation = ir::BlockStart{},
                                         .type = ValueType::Integer,
                                         .over = node.axes,
                                         .uniform = true});
      return graph.map(P::Add, {id, start});
    });
  }
  return {blocked, triangle};
}

}  // namespace halograd::internal
