// Finds the maxima that only keep exponentials in range, as that of a softmax does. The outputs do
// not depend on them, so their tangents are zero and no derivative has to find where they lie.
#include <algorithm>
#include <cmath>

#include "autodiff/autodiff.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// What adding c to the maximum does to a value: it adds `shift` * c, or multiplies by
/// exp(`scale` * c).
struct Effect {
  int shift = 0;
  int scale = 0;
  std::map<int, NodeId> looked_up;  ///< Where c is read, if not at the value's own position.

  [[nodiscard]] bool is_none() const { return shift == 0 && scale == 0; }
  bool operator==(const Effect&) const = default;
};
using Known = std::optional<Effect>;

class Effects {
 public:
  Effects(const Definition& definition, NodeId maximum)
      : definition_(definition), graph_(definition.graph), maximum_(maximum) {}

  bool leaves_alone(const std::vector<NodeId>& roots) {
    for (const NodeId id : graph_.reachable(roots)) {
      Known effect = id == maximum_ ? Effect{.shift = 1} : deduce(id);
      known_[id] = effect && effect->is_none() ? Effect() : effect;
    }
    return std::ranges::all_of(roots, [&](NodeId id) { return known_[id] == Effect(); });
  }

 private:
  Known deduce(NodeId id) {
    const Node node = graph_[id];
    std::vector<Effect> args;
    for (const NodeId arg : node.args) {
      const Known& effect = known_[arg];
      if (!effect) return {};
      args.push_back(*effect);
    }
    if (const auto rule = definition_.tangent_rules.find(id);
        rule != definition_.tangent_rules.end()) {
      // A rule may ask for the maximum's tangent, or break the cancellation.
      const std::vector<NodeId> used = graph_.reachable({rule->second});
      if (std::ranges::binary_search(used, maximum_) ||
          !std::ranges::all_of(args, &Effect::is_none))
        return {};
    }
    if (std::ranges::all_of(args, &Effect::is_none)) return Effect();
    if (node.is<ir::Map>()) return of_map(node, args);
    Effect first = args[0];
    if (!std::all_of(args.begin() + 1, args.end(), std::mem_fn(&Effect::is_none))) return {};
    const AxisSet own = graph_[maximum_].axes;
    const bool is_sum = node.primitive() == P::Add && first.shift == 0;
    if (node.is<ir::Reduce>() && is_sum && first.looked_up.empty() && (node.over & own) == 0)
      return first;
    if (node.is<ir::Scatter>() && is_sum && first.looked_up == indices_of(node) &&
        (summed_axes(graph_, node) & own) == 0) {
      return Effect{.scale = first.scale};
    }
    if (!node.is<ir::Gather>() || gather_fill(node) != kNone || !first.looked_up.empty()) return {};
    if ((node.over & own) != 0) first.looked_up = indices_of(node);
    return first;
  }

  Known of_map(const Node& node, const std::vector<Effect>& args) const {
    const Effect& a = args.front();
    const Effect& b = args.back();
    if (node.primitive() == P::Select) {
      if (!a.is_none()) return {};
      if (args[1] == b || absorbs(node.args[2], args[1])) return args[1];
      return absorbs(node.args[1], b) ? Known(b) : Known();
    }
    if (!a.is_none() && !b.is_none() && a.looked_up != b.looked_up) return {};
    const std::map<int, NodeId>& at = a.is_none() ? b.looked_up : a.looked_up;
    const int sign = node.primitive() == P::Sub || node.primitive() == P::Div ? -1 : 1;
    switch (node.primitive()) {
      case P::Add:
      case P::Sub:
        return a.scale == b.scale ? Known({a.shift + sign * b.shift, a.scale, at}) : Known();
      case P::Mul:
      case P::Div:
        return a.shift == 0 && b.shift == 0 ? Known({0, a.scale + sign * b.scale, at}) : Known();
      case P::Neg:
        return Effect{-a.shift, a.scale, at};
      default:
        if (is_function(node, Math::exp) && a.scale == 0) return Effect{0, a.shift, at};
        return is_function(node, Math::log) && a.shift == 0 ? Known({a.scale, 0, at}) : Known();
    }
  }

  /// Whether the constant stays what it is under the effect.
  [[nodiscard]] bool absorbs(NodeId id, const Effect& effect) const {
    const Node node = graph_[id];
    if (effect.shift == 0) return is_nothing(node);
    return node.is<ir::Constant>() && std::isinf(node.as<ir::Constant>().number);
  }

  const Definition& definition_;
  const Graph& graph_;
  NodeId maximum_;
  std::map<NodeId, Known> known_;
};

}  // namespace

void freeze_needless_maxima(Definition& definition) {
  Graph& graph = definition.graph;
  const std::vector<NodeId> outputs = definition.values_of(definition.written({Role::Output}));
  for (const NodeId id : graph.reachable(outputs)) {
    const Node node = graph[id];
    const bool is_extreme = node.is<ir::Reduce, ir::Scatter>() && node.type == ValueType::Real &&
                            (node.primitive() == P::Max || node.primitive() == P::Min);
    if (!is_extreme || definition.tangent_rules.contains(id)) continue;
    if (!Effects(definition, id).leaves_alone(outputs)) continue;
    definition.tangent_rules[id] = graph.zero();
    definition.exact_rules.insert(id);
  }
}

}  // namespace halograd::internal
