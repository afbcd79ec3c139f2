// Turns a linear graph around: the JVP becomes the VJP.
#include <algorithm>
#include <set>

#include "autodiff/autodiff.h"
#include "ops/ir/masks.h"
#include "ops/ir/recurrences.h"

namespace halograd::internal {
namespace {

using P = Primitive;

DefinitionError not_linear() { return DefinitionError{"a tangent rule is not linear in d()"}; }

class Transposer {
 public:
  Transposer(Definition& definition, const std::vector<Seed>& seeds,
             const std::vector<NodeId>& variables)
      : definition_(definition), graph_(definition.graph) {
    std::vector<NodeId> roots;
    roots.reserve(seeds.size());
    for (const Seed& seed : seeds) roots.push_back(seed.linear);
    const auto is_variable = [&](NodeId id) { return std::ranges::count(variables, id) != 0; };
    roots = guard_linear_arms(graph_, roots, depending_on(graph_, roots, is_variable));
    linear_ = depending_on(graph_, roots, is_variable);
    for (size_t i = 0; i < seeds.size(); ++i) send(roots[i], seeds[i].cotangent, seeds[i].axes);
    const std::vector<NodeId> order = graph_.reachable(roots);
    for (auto id = order.rbegin(); id != order.rend(); ++id) {
      if (cotangents_.contains(*id)) visit(graph_[*id], cotangents_[*id]);
    }
  }

  NodeId cotangent(NodeId id) { return cotangents_.contains(id) ? cotangents_[id] : graph_.zero(); }

 private:
  [[nodiscard]] bool is_linear(NodeId id) const { return linear_.contains(id); }

  /// Adds to the cotangent of `to`, which was broadcast over `axes` where it was used.
  void send(NodeId to, NodeId cotangent_there, AxisSet axes) {
    if (!is_linear(to)) {
      if (!is_nothing(graph_[to])) throw not_linear();
      return;
    }
    const NodeId summed = graph_.sum(cotangent_there, axes & ~graph_[to].axes);
    const NodeId total = op(P::Add, cotangent(to), summed);
    cotangents_[to] = total;
  }

  void visit(const Node& node, NodeId g) {
    if (node.is<ir::Map>()) {
      visit_map(node, g);
    } else if (node.is<ir::Reduce>()) {
      if (node.primitive() != P::Add) throw not_linear();
      send(node.args[0], g, 0);
    } else if (node.is<ir::Gather>()) {
      visit_gather(node, g);
    } else if (node.is<ir::Plain>()) {
      const ir::Plain plain = node.as<ir::Plain>();
      if (plain.gives != ir::Plain::Gives::Tangent) throw not_linear();
      Node gradient = node;
      gradient.operation = ir::Plain{plain.algorithm, ir::Plain::Gives::Gradient, plain.operand};
      gradient.axes = graph_[node.args.back()].axes;
      gradient.args.back() = g;
      send(node.args.back(), graph_.intern(gradient), 0);
    } else if (node.is<ir::Scan>()) {
      send(node.args[0], graph_.scan(g, members(node.over)[0], !node.as<ir::Scan>().reversed),
           node.axes);
    } else if (node.is<ir::Recurrence>()) {
      visit_recurrence(node);
    } else if (node.is<ir::Scatter, ir::Adjoint>()) {
      const NodeId gathered = graph_.gather(g, indices_of(node), graph_.zero());
      send(node.args[0], gathered, summed_axes(graph_, node) | (node.axes & ~node.over));
    }
  }

  /// The same scan from the other end, for all states at once when the last of them is visited.
  void visit_recurrence(const Node& node) {
    if (!node.as<ir::Recurrence>().is_linear) throw not_linear();
    const std::vector<NodeId> states = states_of(graph_, node);
    const NodeId own = states[node.as<ir::Recurrence>().state];
    if (std::ranges::any_of(states, [&](NodeId id) { return id < own && is_linear(id); })) return;
    const LinearScan forward = LinearScan::of(graph_, node);
    LinearScan back = forward;
    back.reversed = !forward.reversed;
    for (size_t row = 0; row < states.size(); ++row) {
      back.terms[row] = cotangent(states[row]);
      for (size_t column = 0; column < states.size(); ++column) {
        const NodeId factor = forward.factors[column][row];
        if (is_linear(factor)) throw not_linear();
        back.factors[row][column] =
            contains(graph_[factor].axes, back.along)
                ? one_step_back(graph_, factor, back.along, back.reversed, graph_.zero())
                : factor;
      }
    }
    const std::vector<NodeId> cotangents = back.build(graph_);
    for (size_t row = 0; row < states.size(); ++row)
      send(forward.terms[row], cotangents[row], node.axes);
  }

  void visit_map(const Node& node, NodeId g) {
    const NodeId a = node.args[0];
    const NodeId b = node.args.back();
    switch (node.primitive()) {
      case P::Add:
      case P::Sub:
        send(a, g, node.axes);
        return send(b, node.primitive() == P::Add ? g : op(P::Neg, g), node.axes);
      case P::Neg:
        return send(a, op(P::Neg, g), node.axes);
      case P::Mul:
        if (is_linear(a) && is_linear(b)) throw not_linear();
        return is_linear(a) ? send(a, op(P::Mul, g, b), node.axes)
                            : send(b, op(P::Mul, g, a), node.axes);
      case P::Div:
        if (is_linear(b)) throw not_linear();
        return send(a, op(P::Div, g, b), node.axes);
      case P::Select:
        if (is_linear(a)) throw not_linear();
        send(node.args[1], op(P::Select, a, in_arm(g, a, 1), graph_.zero()), node.axes);
        return send(b, op(P::Select, a, graph_.zero(), in_arm(g, a, 2)), node.axes);
      default:
        throw not_linear();
    }
  }

  /// The cotangent `g` without the selects on `condition` that one more around it makes needless.
  NodeId in_arm(NodeId g, NodeId condition, size_t arm) {
    return graph_.substitute(g, [&](NodeId id) {
      const Node node = graph_[id];
      if (!node.is<ir::Map>() || !from_cotangents_.contains(id)) return id;
      const bool repeats = node.primitive() == P::Select && node.args[0] == condition;
      return repeats ? in_arm(node.args[arm], condition, arm) : kNone;
    });
  }

  void visit_gather(const Node& node, NodeId g) {
    const NodeId source = node.args[0];
    const NodeId fill = gather_fill(node);
    std::map<int, NodeId> indices = indices_of(node);
    if (fill != kNone)
      send(fill, op(P::Select, all_inside(graph_, indices), graph_.zero(), g), node.axes);
    if (!is_linear(source)) return send(source, g, 0);

    if (const auto inverse = inverse_indices(graph_, node))
      return send(source, graph_.gather(g, *inverse, fill == kNone ? kNone : graph_.zero()),
                  node.axes);

    const AxisSet passed = graph_[source].axes & ~node.over;
    AxisSet positions = 0;
    bool from_data = false;
    bool all_windows = true;
    bool affine = true;
    bool overlapping = false;
    for (auto& [axis, index] : indices) {
      const Node position = graph_[index];
      from_data |= reads_data(graph_, index);
      affine &= !graph_.any_of(index, is_not_affine);
      all_windows &= is_map(position, P::Window);
      overlapping |= (positions & position.axes) != 0;
      positions |= position.axes;
      if (fill == kNone) index = clamped(graph_, index, axis);
    }
    if ((positions & node.over) != 0) {
      throw DefinitionError(
          "at() reads along " + definition_.axis_names(positions & node.over) +
          " by that axis's own index; use shift(), or give the result an axis from resized()");
    }
    const AxisSet summed = positions & ~passed;
    const AxisSet axes = (node.axes & ~summed) | node.over;
    const bool apart = !from_data && (positions & passed) == 0;
    if (positions == 0 || (!apart && summed == 0)) {
      send(source, matching_positions(indices, g), axes);
    } else if (apart && all_windows && !overlapping && fill != kNone) {
      send(source, transpose_windows(definition_, indices, g), axes);
    } else {
      const auto kind = apart && affine ? ir::Operation(ir::Adjoint{}) : ir::Scatter{P::Add};
      send(source, graph_.scatter(kind, g, indices, summed), axes);
    }
  }

  static bool is_not_affine(const Node& node) {
    if (node.uniform || node.is<ir::Coordinate>()) return false;
    return !is_map(node, P::Add) && !is_map(node, P::Sub) && !is_map(node, P::Mul) &&
           !is_map(node, P::Neg);
  }

  /// Compares every position with the index, which costs no more than writing the gradient as
  /// long as the index varies only along axes that the source has.
  NodeId matching_positions(const std::map<int, NodeId>& indices, NodeId g) {
    for (const auto& [axis, index] : indices) {
      g = op(P::Select, op(P::Equal, graph_.coordinate(axis), index), g, graph_.zero());
    }
    return g;
  }

  template <class... Args>
  NodeId op(Primitive primitive, Args... args) {
    const NodeId id = graph_.map(primitive, {args...});
    from_cotangents_.insert(id);
    return id;
  }

  Definition& definition_;
  Graph& graph_;
  std::set<NodeId> linear_;
  std::set<NodeId>
      from_cotangents_;  ///< What this has built, as against the forward pass's values.
  std::map<NodeId, NodeId> cotangents_;
};

}  // namespace

std::vector<NodeId> transpose(Definition& definition, const std::vector<Seed>& seeds,
                              const std::vector<NodeId>& variables) {
  Transposer transposer(definition, seeds, variables);
  std::vector<NodeId> results;
  results.reserve(variables.size());
  for (const NodeId variable : variables) results.push_back(transposer.cotangent(variable));
  return results;
}

}  // namespace halograd::internal
