#include "generators/steps.h"

#include <algorithm>
#include <set>

#include "generators/triangles.h"
#include "ops/dsl/masks.h"
#include "schedules/kernel_graph.h"

namespace halograd::internal {
namespace {

using P = Primitive;

class StepFinder {
 public:
  explicit StepFinder(Definition& definition) : definition_(definition), graph_(definition.graph) {}

  std::vector<std::vector<int>> find(const std::vector<int>& slots, bool all_wanted) {
    for (const int slot : slots) {
      NodeId& value = definition_.variant.slots[slot].value;
      value = with_masked_operands(value);
    }
    cut_shared_operands(slots);
    std::vector<int> together;
    bool shares_work = all_wanted;
    for (const int slot : slots) {
      const bool alone = isolate(slot);
      const NodeId value = definition_.variant.slots[slot].value;
      if (alone || graph_[value].kind == NodeKind::Load) {
        steps_.push_back({slot});
      } else {
        together.push_back(slot);
        shares_work |= graph_.any_of(value, is_reduce);
      }
    }
    if (shares_work && !together.empty()) {
      steps_.push_back(together);
    } else {
      for (const int slot : together) steps_.push_back({slot});
    }
    return steps_;
  }

 private:
  static bool is_reduce(const Node& node) { return node.kind == NodeKind::Reduce; }

  /// Zeroes an operand of each masked contraction, so that its kernel can do without the
  /// mask.
  NodeId with_masked_operands(NodeId root) {
    return graph_.substitute(root, [&](NodeId id) {
      if (masked_product(graph_, id) == kNone) return kNone;
      const auto [mask, a, b] = split_masked_sum(graph_, id);
      const NodeId terms = masked(graph_, mask, graph_.map(P::Mul, {a, b}));
      return graph_.sum(with_masked_operands(terms), graph_[id].over);
    });
  }

  /// An operand that holds a contraction itself is cut first, so that other values read it too. So
  /// is a contraction under a mask, which both the operand and the repair need.
  void cut_shared_operands(const std::vector<int>& slots) {
    std::vector<NodeId> roots;
    roots.reserve(slots.size());
    for (const int slot : slots) roots.push_back(definition_.variant.slots[slot].value);
    std::set<NodeId> operands;
    for (const NodeId id : graph_.reachable(roots)) {
      const std::optional<Contraction> contraction = match_contraction(graph_, id);
      if (!contraction) continue;
      if (masked_product(graph_, id) != kNone) {
        for (const NodeId part : graph_.reachable({split_masked_sum(graph_, id).mask})) {
          if (match_contraction(graph_, part)) operands.insert(part);
        }
      }
      for (const NodeId operand : {contraction->a, contraction->b}) {
        if (graph_[operand].kind == NodeKind::Map && graph_.any_of(operand, is_reduce)) {
          operands.insert(operand);
        }
      }
    }
    for (const NodeId operand : operands) cut(operand);
  }

  /// Computes `id` in a step of its own, and gives the load that reads the result.
  NodeId cut(NodeId id) {
    if (const auto found = cuts_.find(id); found != cuts_.end()) return found->second;
    const int slot = definition_.temporary(id, "temporary");
    isolate(slot);
    steps_.push_back({slot});
    return cuts_[id] = definition_.load(slot);
  }

  /// A contraction's kernel reads `a` in place or through windows, and reduces nothing else.
  NodeId with_plain_operands(const Contraction& contraction) {
    NodeId a = contraction.a;
    NodeId b = contraction.b;
    if (is_window_gather(graph_, a)) {
      std::vector<NodeId> args = graph_[a].args;
      if (graph_.any_of(args[0], needs_a_stage)) args[0] = cut(args[0]);
      a = graph_.with_args(a, args);
    } else if (graph_[a].kind != NodeKind::Load) {
      a = cut(a);
    }
    if (graph_.any_of(b, needs_a_stage)) b = cut(b);
    NodeId terms = graph_.map(P::Mul, {a, b});
    if (masked_product(graph_, contraction.sum) != kNone) {
      const NodeId mask = split_masked_sum(graph_, contraction.sum).mask;
      terms = masked(graph_, graph_.any_of(mask, needs_a_stage) ? cut(mask) : mask, terms);
    }
    return graph_.sum(terms, contraction.k);
  }

  /// The repair of a masked contraction looks for NaN in the result.
  [[nodiscard]] bool passes_nan_on(NodeId value, NodeId sum) const {
    constexpr std::array kPassing = {P::Add, P::Sub, P::Mul, P::Div, P::Neg, P::Select};
    return std::ranges::all_of(graph_.reachable({value}), [&](NodeId id) {
      const Node node = graph_[id];
      return id == sum || !std::ranges::binary_search(graph_.reachable({id}), sum) ||
             (node.kind == NodeKind::Map && std::ranges::count(kPassing, node.primitive) != 0);
    });
  }

  static bool needs_a_stage(const Node& node) {
    return is_reduce(node) || node.kind == NodeKind::Adjoint || stands_alone(node);
  }

  /// Such a node is computed by a step that does nothing else.
  static bool stands_alone(const Node& node) {
    return is_scatter(node) || node.kind == NodeKind::Plain || node.kind == NodeKind::Scan ||
           node.kind == NodeKind::Sorted;
  }

  /// The contraction that `value` can finish in its own kernel, by elementwise work alone.
  [[nodiscard]] NodeId finished_contraction(NodeId value, AxisSet axes) const {
    NodeId found = kNone;
    for (std::vector<NodeId> pending{value}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      const Node node = graph_[id];
      if (match_contraction(graph_, id)) {
        if (node.axes == axes) found = id;
      } else if (node.kind == NodeKind::Map) {
        pending.insert(pending.end(), node.args.begin(), node.args.end());
      } else if (graph_.any_of(id, needs_a_stage)) {
        return kNone;
      }
    }
    return found;
  }

  /// Says whether the slot needs a kernel to itself.
  bool isolate(int slot) {
    if (isolate_loner(slot)) return true;
    cut_foreign_reductions(slot);
    return isolate_contraction(slot);
  }

  /// A reduction along axes that the slot lacks, and constant along others that it has, wants
  /// another innermost loop than the slot does.
  void cut_foreign_reductions(int slot) {
    const Slot before = definition_.variant.slots[slot];
    const NodeId value = graph_.substitute(before.value, [&](NodeId id) {
      const Node node = graph_[id];
      if (node.kind == NodeKind::Map) return kNone;
      const bool foreign = is_reduce(node) && (node.over & before.axes()) == 0 && node.axes != 0 &&
                           is_subset(node.axes, before.axes()) && node.axes != before.axes();
      return foreign ? cut(id) : id;
    });
    definition_.variant.slots[slot].value = value;
  }

  bool isolate_loner(int slot) {
    const Slot before = definition_.variant.slots[slot];
    const Node root = graph_[before.value];
    const bool whole =
        stands_alone(root) && root.axes == before.axes() && !cuts_.contains(before.value);
    const auto without_loners = [&](NodeId value) {
      return graph_.substitute(value, [&](NodeId id) {
        return stands_alone(graph_[id]) || cuts_.contains(id) ? cut(id) : kNone;
      });
    };
    NodeId value = kNone;
    if (whole) {
      std::vector<NodeId> args = root.args;
      for (NodeId& arg : args) {
        arg = without_loners(arg);
        const bool must_be_stored = root.kind == NodeKind::Sorted && !graph_[arg].uniform &&
                                    graph_[arg].kind != NodeKind::Load;
        if (must_be_stored || graph_.any_of(arg, needs_a_stage)) arg = cut(arg);
      }
      value = graph_.with_args(before.value, args);
    } else {
      value = without_loners(before.value);
    }
    definition_.variant.slots[slot].value = value;
    return whole;
  }

  /// Leaves at most one contraction in the slot's value, and says whether one is left.
  bool isolate_contraction(int slot) {
    const Slot before = definition_.variant.slots[slot];
    // The kernel keeps unfinished sums in the slot.
    NodeId kept =
        before.type == ValueType::Real ? finished_contraction(before.value, before.axes()) : kNone;
    if (kept != kNone && masked_product(graph_, kept) != kNone &&
        !passes_nan_on(before.value, kept))
      kept = kNone;
    const NodeId value = graph_.substitute(before.value, [&](NodeId id) {
      const std::optional<Contraction> contraction = match_contraction(graph_, id);
      if (!contraction) return kNone;
      return id == kept ? with_plain_operands(*contraction) : cut(id);
    });
    definition_.variant.slots[slot].value = value;
    return kept != kNone;
  }

  Definition& definition_;
  Graph& graph_;
  std::map<NodeId, NodeId> cuts_;
  std::vector<std::vector<int>> steps_;
};

/// Whether the slot is a sum along `axis` up to a factor, so that its blocks can be added.
bool adds_up(const Graph& graph, NodeId id, int axis) {
  const Node node = graph[id];
  if (node.kind == NodeKind::Reduce) return node.primitive == P::Add && contains(node.over, axis);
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
    return !node.uniform && (contains(node.over, axis) || node.kind == NodeKind::Plain ||
                             node.kind == NodeKind::Sorted || is_map(node, P::Window) ||
                             (node.kind == NodeKind::Coordinate && contains(node.axes, axis) &&
                              definition.variant.axes[axis].max_rank > 1));
  };
  if (contains(slot.axes(), axis)) return !graph.any_of(slot.value, crosses);
  if (slot.role == Role::Temporary || !adds_up(graph, slot.value, axis)) return false;
  return !graph.any_of(slot.value, [&](const Node& node) {
    return node.kind == NodeKind::Reduce ? graph.any_of(node.args[0], crosses) : false;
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

std::vector<std::vector<int>> find_steps(Definition& definition, const std::vector<int>& slots,
                                         bool all_wanted) {
  return StepFinder(definition).find(slots, all_wanted);
}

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
      if (node.kind != NodeKind::Coordinate || (node.axes & blocked) == 0) return kNone;
      const NodeId start = graph.intern({.kind = NodeKind::BlockStart,
                                         .type = ValueType::Integer,
                                         .over = node.axes,
                                         .uniform = true});
      return graph.map(P::Add, {id, start});
    });
  }
  return {blocked, triangle};
}

}  // namespace halograd::internal
