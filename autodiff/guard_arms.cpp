// Keeps the arm that a select does not take out of reverse mode. That arm gets the cotangent 0,
// which an infinite factor would turn into NaN. So wherever the arm's cotangent joins another, a
// select on the same condition goes in, whose own transpose drops it.
#include <algorithm>
#include <cmath>
#include <set>

#include "autodiff/autodiff.h"
#include "ops/ir/masks.h"
#include "ops/ir/recurrences.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// In the place of a condition.
constexpr NodeId kEverywhere = kNone;

class ArmGuard {
 public:
  ArmGuard(Graph& graph, const std::vector<NodeId>& roots, const std::set<NodeId>& varying,
           bool is_linear)
      : graph_(graph), roots_(roots), is_linear_(is_linear) {
    for (const NodeId root : roots) {
      if (varying.contains(root)) users_[root];
    }
    const std::vector<NodeId> order = graph.reachable(roots);
    for (auto id = order.rbegin(); id != order.rend(); ++id) {
      if (!users_.contains(*id)) continue;
      const std::vector<NodeId> args = graph[*id].args;
      for (size_t place = 0; place < args.size(); ++place) {
        if (varying.contains(args[place])) users_[args[place]].emplace_back(*id, place);
      }
    }
  }

  std::vector<NodeId> run() {
    for (auto entry = users_.rbegin(); entry != users_.rend(); ++entry) place_guards(entry->first);
    std::map<NodeId, NodeId> rebuilt;
    const auto now = [&](NodeId id) { return rebuilt.contains(id) ? rebuilt[id] : id; };
    for (const auto& [id, users] : users_) {
      std::vector<NodeId> args = graph_[id].args;
      for (size_t place = 0; place < args.size(); ++place) {
        args[place] = now(args[place]);
        if (const auto guard = guards_.find({id, place}); guard != guards_.end())
          args[place] = masked(graph_, guard->second, args[place]);
      }
      if (graph_[id].is<ir::RuleOp>() && used(id) != kEverywhere) args = {used(id)};
      if (is_linear_ && graph_[id].is<ir::Recurrence>() && !is_authors_scan(graph_[id]))
        mask_factors(id, args);
      rebuilt[id] = graph_.with_args(id, args);
    }
    std::vector<NodeId> results;
    std::ranges::transform(roots_, std::back_inserter(results), now);
    return results;
  }

 private:
  /// A node, and the place of one of its arguments.
  using Edge = std::pair<NodeId, size_t>;

  /// Whether the node's transpose can turn the cotangent 0 into NaN.
  [[nodiscard]] bool spoils_zeros(const Node& node) const {
    if (node.is<ir::Recurrence>()) return !is_linear_;
    if (!node.is<ir::Map>()) return node.is<ir::Reduce>() && node.primitive() != P::Add;
    const auto is_ordinary = [&](NodeId id) {
      return graph_[id].is<ir::Constant>() && std::isnormal(graph_[id].as<ir::Constant>().number);
    };
    if (node.primitive() == P::Mul) return std::ranges::none_of(node.args, is_ordinary);
    if (node.primitive() == P::Div) return !is_ordinary(node.args[1]);
    return node.primitive() != P::Add && node.primitive() != P::Sub && node.primitive() != P::Neg &&
           node.primitive() != P::Select;
  }

  /// Higher orders would else take the slopes of the factors at steps that are not used.
  void mask_factors(NodeId scan, std::vector<NodeId>& args) {
    const size_t states = graph_[graph_[scan].as<ir::Recurrence>().body].args.size();
    for (size_t place = 2 * states; place < args.size(); ++place) {
      if (const NodeId condition = used({scan, place}); condition != kEverywhere)
        args[place] = masked(graph_, condition, args[place]);
    }
  }

  void place_guards(NodeId id) {
    const Node node = graph_[id];
    if (!(spoiled_.contains(id) || spoils_zeros(node)) || used(id) == kEverywhere) return;
    for (size_t place = 0; place < node.args.size(); ++place) {
      const NodeId arg = node.args[place];
      if (!users_.contains(arg)) continue;
      const NodeId condition = used({id, place});
      const bool stays_inside = graph_[arg].is<ir::Map>() &&
                                is_subset(graph_[condition].axes, graph_[arg].axes) &&
                                used(arg) == condition;
      if (stays_inside) {
        spoiled_.insert(arg);
      } else {
        // A guard with more axes than a factor would have all of a contraction's products stored.
        guards_[{id, place}] = !is_linear_ && is_contracted(id)
                                   ? anywhere(graph_, condition, graph_[arg].axes)
                                   : condition;
      }
    }
  }

  [[nodiscard]] bool is_contracted(NodeId id) const {
    return is_outer_product(graph_, id) && !users_.at(id).empty() &&
           std::ranges::all_of(users_.at(id), [&](const Edge& edge) {
             return graph_[edge.first].is<ir::Reduce>() && graph_[edge.first].primitive() == P::Add;
           });
  }

  /// Where the node's value reaches a root.
  NodeId used(NodeId id) {
    if (const auto found = used_.find(id); found != used_.end()) return found->second;
    std::set<NodeId> conditions;
    if (std::ranges::count(roots_, id) != 0) conditions.insert(kEverywhere);
    for (const Edge& edge : users_.at(id)) conditions.insert(used(edge));
    if (conditions.contains(kEverywhere)) return used_[id] = kEverywhere;
    NodeId any = kNone;
    for (const NodeId condition : conditions) {
      if (conditions.contains(graph_.map(P::Not, {condition}))) return used_[id] = kEverywhere;
      const NodeId own = anywhere(graph_, condition, graph_[id].axes);
      any = any == kNone ? own : graph_.map(P::Or, {any, own});
    }
    return used_[id] = any;
  }

  NodeId both(NodeId outer, NodeId inner) {
    return outer == kEverywhere || outer == inner ? inner : graph_.map(P::And, {outer, inner});
  }

  NodeId used(const Edge& edge) {
    const auto [id, place] = edge;
    const Node node = graph_[id];
    if (node.is<ir::Plain>()) return kEverywhere;
    const NodeId outer = used(id);
    if (is_map(node, P::Select))
      return both(outer, place == 1 ? node.args[0] : graph_.map(P::Not, {node.args[0]}));
    if (node.is<ir::Gather>() && place != 0)
      return both(outer, graph_.map(P::Not, {all_inside(graph_, indices_of(node))}));
    if (outer == kEverywhere) return outer;
    if (node.is<ir::Gather>()) return read_by(node, outer);
    if (node.is<ir::Reduce>() || (graph_[outer].axes & node.over) == 0) return outer;
    if (node.is<ir::Scatter, ir::Adjoint>())
      return graph_.gather(outer, indices_of(node), graph_.constant(0, ValueType::Boolean));
    const bool reversed =
        node.is<ir::Scan>() ? node.as<ir::Scan>().reversed : node.as<ir::Recurrence>().reversed;
    return is_positive(graph_.scan(counted(outer), members(node.over)[0], !reversed));
  }

  /// The elements of its source that a gather reads where `condition` holds.
  NodeId read_by(const Node& gather, NodeId condition) {
    const AxisSet passed = graph_[gather.args[0]].axes & ~gather.over;
    if (const auto inverse = inverse_indices(graph_, gather))
      return graph_.gather(condition, *inverse, graph_.constant(0, ValueType::Boolean));
    std::map<int, NodeId> indices = indices_of(gather);
    AxisSet positions = graph_[condition].axes;
    bool slides = false;
    for (auto& [axis, index] : indices) {
      positions |= graph_[index].axes;
      slides |= is_map(graph_[index], P::Window);
      if (gather_fill(gather) == kNone) index = clamped(graph_, index, axis);
    }
    // Windows overlap, so nearly all is read, and the scatter would cost more than the gradient.
    if (slides || is_subset(graph_[condition].axes, passed) || (positions & gather.over) != 0)
      return anywhere(graph_, condition, passed);
    return is_positive(
        graph_.scatter(ir::Scatter{P::Add}, counted(condition), indices, positions & ~passed));
  }

  NodeId counted(NodeId condition) { return graph_.cast(condition, ValueType::Real); }
  NodeId is_positive(NodeId count) { return graph_.map(P::Less, {graph_.constant(0), count}); }

  Graph& graph_;
  const std::vector<NodeId>& roots_;
  bool is_linear_;
  std::map<NodeId, std::vector<Edge>> users_;  ///< Has each node that gets a cotangent.
  std::map<NodeId, NodeId> used_;
  std::set<NodeId> spoiled_;  ///< Their cotangents may be NaN where they are not used.
  std::map<Edge, NodeId> guards_;
};

}  // namespace

std::set<NodeId> depending_on(const Graph& graph, const std::vector<NodeId>& roots,
                              const std::function<bool(NodeId)>& is_source) {
  std::set<NodeId> found;
  for (const NodeId id : graph.reachable(roots)) {
    const Node node = graph[id];
    if (is_source(id) ||
        std::ranges::any_of(node.args, [&](NodeId arg) { return found.contains(arg); })) {
      found.insert(id);
    }
  }
  return found;
}

std::vector<NodeId> guard_linear_arms(Graph& graph, const std::vector<NodeId>& roots,
                                      const std::set<NodeId>& linear) {
  return ArmGuard(graph, roots, linear, true).run();
}

NodeId guard_arms(Graph& graph, NodeId root) {
  const std::function<NodeId(NodeId)> as_contraction = [&](NodeId id) {
    if (masked_product(graph, id) == kNone) return kNone;
    const auto [mask, a, b] = split_masked_sum(graph, id);
    const NodeId needed = masked(graph, anywhere(graph, mask, graph[b].axes), b);
    return graph.sum(graph.substitute(graph.map(P::Mul, {a, needed}), as_contraction),
                     graph[id].over);
  };
  const std::vector<NodeId> roots{graph.substitute(root, as_contraction)};
  std::set<NodeId> varying = depending_on(graph, roots, [&](NodeId id) {
    return graph[id].type == ValueType::Real &&
           (graph[id].is<ir::Load>() || graph[id].is<ir::RuleOp>());
  });
  std::erase_if(varying, [&](NodeId id) {
    return graph[id].type != ValueType::Real || is_map(graph[id], P::Cast);
  });
  return ArmGuard(graph, roots, varying, false).run()[0];
}

}  // namespace halograd::internal
