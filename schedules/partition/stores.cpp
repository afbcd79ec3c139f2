#include "schedules/partition/stores.h"

#include <algorithm>
#include <bit>

#include "ops/ir/matchers.h"

namespace halograd::internal {
namespace {

class StoreChooser {
 public:
  StoreChooser(const Definition& definition, const std::vector<int>& slots)
      : definition_(definition),
        graph_(definition.graph),
        nodes_(graph_.reachable(definition.values_of(slots))) {
    for (const int slot : slots) {
      const Slot& info = definition.variant.slots[slot];
      users_[info.value].insert({kNone - slot, info.axes()});
    }
    for (const NodeId id : nodes_) {
      for (const NodeId arg : graph_[id].args) readers_[arg].push_back(id);
      classify(id);
    }
  }

  Stores choose(const std::set<NodeId>& given) {
    for (auto id = nodes_.rbegin(); id != nodes_.rend(); ++id) {
      const Node node = graph_[*id];
      const bool stores = given.contains(*id) || is_worth_storing(*id);
      if (stores) stores_.nodes.insert(*id);
      std::set<Loop> loops = users_[*id];
      if (stores || needs_a_stage(node))
        loops = {{*id, node.is<ir::Map>() ? node.axes : kNotPointwise}};
      if (node.is<ir::Gather>()) loops.insert({*id, kNotPointwise});
      for (const NodeId arg : node.args) users_[arg].insert(loops.begin(), loops.end());
      if (is_reduce(node) && !is_streamed(node.axes) &&
          graph_.any_of(node.args[0], [&](const Node& part) {
            return is_streamed(part.axes) && is_subset(part.axes, node.axes | node.over);
          })) {
        stores_.folds.insert(*id);
      }
    }
    return std::move(stores_);
  }

 private:
  /// What evaluates a node, and its axes if it only maps.
  using Loop = std::pair<int, AxisSet>;
  static constexpr AxisSet kNotPointwise = ~AxisSet{0};

  [[nodiscard]] bool is_streamed(AxisSet axes) const { return stores_.streamed.contains(axes); }

  /// Rows of statistics and the like are left to their kernels, which keep them in cache.
  void classify(NodeId id) {
    const Node node = graph_[id];
    if (node.is<ir::Load>() && definition_.outgrows(node.axes) && std::popcount(node.axes) > 2)
      stores_.streamed.insert(node.axes);
    if (!is_reduce(node) || !reads_data(graph_, id)) return;
    if (definition_.outgrows(node.axes)) stores_.streamed.insert(node.axes);
    if (const std::optional<Contraction> product = match_contraction(graph_, id)) {
      operands_.insert({product->a, product->b});
    } else if (sums_windows(graph_, id)) {
      of_windows_.insert(node.axes);
    } else if (definition_.outgrows(node.axes | node.over)) {
      find_repeated(node.args[0], node.axes | node.over);
    }
  }

  /// Values for each pair of positions, which a loop over a further axis would compute anew.
  void find_repeated(NodeId id, AxisSet loops) {
    const Node node = graph_[id];
    if (!node.is<ir::Map>() || !searched_.emplace(id, loops).second) return;
    const auto is_stored_or_slow = [&](const Node& part) {
      return part.axes == node.axes &&
             (part.is<ir::Load, ir::Reduce>() || part.primitive() == Primitive::Function);
    };
    if (node.axes == loops) {
      for (const NodeId arg : node.args) find_repeated(arg, loops);
    } else if (definition_.outgrows_inputs(node.axes) && graph_.any_of(id, is_stored_or_slow)) {
      repeated_.insert(id);
      stores_.streamed.insert(node.axes);
    }
  }

  bool is_worth_storing(NodeId id) {
    const Node node = graph_[id];
    if (!is_streamed(node.axes) && !of_windows_.contains(node.axes)) return false;
    if (repeated_.contains(id) ||
        (operands_.contains(id) && node.is<ir::Map>() && is_streamed(node.axes)))
      return true;
    const std::set<Loop>& loops = users_[id];
    if (is_reduce(node)) return loops.size() > 1 || loops.begin()->second != node.axes;
    // Several results that only map share one kernel.
    const auto is_result = [&](const Loop& loop) {
      return loop.first < 0 && loop.second == node.axes;
    };
    return loops.size() > 1 && !std::ranges::all_of(loops, is_result) &&
           node.type == ValueType::Real && saves_work(id);
  }

  /// Whether it takes a reduction or a function that no other loop needs, and so none stores.
  [[nodiscard]] bool saves_work(NodeId id) const {
    std::set<NodeId> own{id};
    const std::vector<NodeId> below = graph_.reachable({id});
    for (auto part = below.rbegin(); part != below.rend(); ++part) {
      const Node node = graph_[*part];
      const auto is_own = [&](NodeId reader) { return own.contains(reader); };
      if (node.axes != graph_[id].axes ||
          (*part != id && !std::ranges::all_of(readers_.at(*part), is_own)))
        continue;
      if (is_reduce(node) || node.primitive() == Primitive::Function) return true;
      if (node.is<ir::Map>()) own.insert(*part);
    }
    return false;
  }

  const Definition& definition_;
  const Graph& graph_;
  std::vector<NodeId> nodes_;
  std::map<NodeId, std::set<Loop>> users_;
  std::map<NodeId, std::vector<NodeId>> readers_;
  std::set<NodeId> operands_, repeated_;
  std::set<AxisSet> of_windows_;
  std::set<std::pair<NodeId, AxisSet>> searched_;
  Stores stores_;
};

}  // namespace

Stores choose_stores(const Definition& definition, const std::vector<int>& slots,
                     const std::set<NodeId>& given) {
  return StoreChooser(definition, slots).choose(given);
}

}  // namespace halograd::internal
