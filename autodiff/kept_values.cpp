// Chooses the forward values that the VJP reads again rather than computes again.
#include <algorithm>

#include "autodiff/autodiff.h"
#include "ops/ir/condition.h"
#include "ops/ir/matchers.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// Of all values together that outgrow the op's tensors. Larger ones are streamed.
constexpr int kMostElements = 12 << 20;
/// With fewer terms, a contraction is quicker to compute than to write to memory and read back.
constexpr int kFewestTerms = 128;

class Chooser {
 public:
  Chooser(Definition& definition, const std::vector<NodeId>& gradients, const Replacements& outputs)
      : definition_(definition),
        graph_(definition.graph),
        forward_(graph_.reachable(definition.values_of(definition.written({Role::Output})))) {
    for (const NodeId id : graph_.reachable(gradients)) {
      const Node node = graph_[id];
      if (is_map(node, P::Equal) || is_map(node, P::Less) || is_map(node, P::LessEqual))
        note_compared(id, node.axes);
    }
    std::set<NodeId> seen;
    for (std::vector<NodeId> pending = gradients; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second || outputs.contains(id)) continue;
      const Choice choice = choose(id);
      if (choice != Choice::Recompute) chosen[id] = choice == Choice::IfSmall;
      const std::vector<NodeId> args = graph_[id].args;
      if (choice != Choice::Keep) pending.insert(pending.end(), args.begin(), args.end());
    }
  }

  std::map<NodeId, bool> chosen;  ///< Whether each is kept only if it is small.

 private:
  enum class Choice : uint8_t { Recompute, IfSmall, Keep };

  /// More than a pass over tensors, which the VJP would make anyway.
  [[nodiscard]] bool is_costly(NodeId id) const {
    const Node node = graph_[id];
    if (node.is<ir::Scatter>() || match_contraction(graph_, id)) return true;
    return is_reduce(node) && definition_.outgrows(node.axes | node.over) &&
           !sums_windows(graph_, id) && reads_data(graph_, id);
  }

  /// Its terms, computed again, might differ in their last bits and so match no kept extreme.
  [[nodiscard]] bool is_compared_extreme(NodeId id) const {
    const Node node = graph_[id];
    if (node.primitive() == P::Add || graph_[node.args[0]].is<ir::Load>()) return false;
    return std::ranges::any_of(
        compared_, [&](const auto& use) { return use.first == id && use.second != node.axes; });
  }

  void note_compared(NodeId id, AxisSet axes) {
    const Node node = graph_[id];
    if (!compared_.emplace(id, axes).second || !node.is<ir::Map, ir::Gather, ir::Identity>())
      return;
    for (const NodeId arg : node.args) note_compared(arg, axes);
  }

  [[nodiscard]] Choice choose(NodeId id) const {
    const Node node = graph_[id];
    if (!std::ranges::binary_search(forward_, id) || definition_.to_recompute.contains(id) ||
        !reads_data(graph_, id) || graph_[without_identities(graph_, id)].is<ir::Load>()) {
      return Choice::Recompute;
    }
    const bool folds = node.is<ir::Reduce, ir::Scatter>();
    if (folds && is_compared_extreme(id)) return Choice::Recompute;
    if (definition_.to_save.contains(id)) return Choice::Keep;
    const auto costly = [&](NodeId part) { return is_costly(part); };
    if (!folds || std::ranges::none_of(graph_.reachable({id}), costly)) return Choice::Recompute;
    if (node.is<ir::Scatter>() || !definition_.outgrows(node.axes)) return Choice::Keep;
    return match_contraction(graph_, id) ? Choice::IfSmall : Choice::Recompute;
  }

  Definition& definition_;
  Graph& graph_;
  std::vector<NodeId> forward_;
  std::set<std::pair<NodeId, AxisSet>> compared_;  ///< With the axes of the comparison.
};

/// The VJP computes what it is not given by the forward pass's own steps, which must then write
/// nothing else.
bool can_keep_values(const Definition& definition) {
  const auto is_in_the_way = [](const Node& node) { return node.is<ir::Recurrence, ir::Plain>(); };
  return !definition.keeps_forward_whole && definition.variant.slots_of(Role::State).empty() &&
         std::ranges::none_of(definition.op.parameters, &Parameter::list) &&
         std::ranges::none_of(definition.graph.nodes(), is_in_the_way);
}

}  // namespace

Replacements keep_values(Definition& definition, const std::vector<NodeId>& gradients,
                         const Replacements& outputs) {
  if (!can_keep_values(definition)) return {};
  Graph& graph = definition.graph;
  const std::map<NodeId, bool> chosen = Chooser(definition, gradients, outputs).chosen;
  NodeId elements = graph.constant(0, ValueType::Integer);
  for (const auto& [id, only_if_small] : chosen) {
    if (only_if_small) elements = graph.map(P::Add, {elements, graph.extent(graph[id].axes)});
  }
  Replacements loads;
  for (const auto& [id, only_if_small] : chosen) {
    const NodeId value = without_identities(graph, id);
    auto kept = std::ranges::find(definition.kept, value, &KeptValue::value);
    if (kept == definition.kept.end()) {
      const Condition pays = Condition(graph)
                                 .below(elements, kMostElements + 1)
                                 .at_least(graph.extent(graph[id].over), kFewestTerms);
      kept = definition.kept.insert(kept, {definition.temporary(value, "residual"), value,
                                           only_if_small ? pays.id() : kNone});
    }
    loads[id] = definition.load(kept->slot);
  }
  return loads;
}

}  // namespace halograd::internal
