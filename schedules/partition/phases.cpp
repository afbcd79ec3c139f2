#include "schedules/partition/phases.h"

#include <algorithm>
#include <numeric>

#include "schedules/partition/masked_tiles.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// How the slots of a definition behave when one axis is cut into blocks.
class CutAxis {
 public:
  CutAxis(const Definition& definition, int axis)
      : definition_(definition), graph_(definition.graph), axis_(axis) {}

  /// Whether each block of the slot follows from the same block of what it reads.
  [[nodiscard]] bool maps(int slot) const {
    const Slot& info = definition_.variant.slots[slot];
    return contains(info.axes(), axis_) && !crosses(info.value);
  }

  /// Whether the slot is the sum, or the extreme, of its values on the blocks.
  [[nodiscard]] bool folds(int slot) const {
    const Slot& info = definition_.variant.slots[slot];
    if (contains(info.axes(), axis_) || info.type == ValueType::Boolean) return false;
    const Node root = graph_[info.value];
    const bool is_extreme =
        is_reduce(root) && (root.primitive() == P::Max || root.primitive() == P::Min);
    return is_extreme ? contains(root.over, axis_) && !crosses(root.args[0]) : adds_up(info.value);
  }

 private:
  [[nodiscard]] bool crosses(NodeId id) const {
    return graph_.any_of(id, [&](const Node& node) {
      if (node.uniform) return false;
      // Schedules know a window by its bare positions, and a run has no one position.
      const bool needs_whole =
          is_map(node, P::Window) ||
          (node.is<ir::Coordinate>() && definition_.variant.axes[axis_].max_rank > 1);
      return contains(node.over, axis_) || node.is<ir::Plain, ir::Sorted>() ||
             (needs_whole && contains(node.axes, axis_));
    });
  }

  [[nodiscard]] bool adds_up(NodeId id) const {
    const Node node = graph_[id];
    if (is_reduce(node))
      return node.primitive() == P::Add && contains(node.over, axis_) && !crosses(node.args[0]);
    if (!node.is<ir::Map>()) return false;
    const auto adds = [&](size_t arg) {
      return is_nothing(graph_[node.args[arg]]) || adds_up(node.args[arg]);
    };
    const auto is_same = [&](size_t arg) { return !crosses(node.args[arg]); };
    switch (node.primitive()) {
      case P::Add:
      case P::Sub:
        return adds(0) && adds(1);
      case P::Neg:
        return adds(0);
      case P::Select:
        return is_same(0) && adds(1) && adds(2);
      case P::Mul:
        return (is_same(0) && adds(1)) || (is_same(1) && adds(0));
      default:
        return node.primitive() == P::Div && node.type == ValueType::Real && adds(0) && is_same(1);
    }
  }

  const Definition& definition_;
  const Graph& graph_;
  int axis_;
};

class Phaser {
 public:
  Phaser(const Definition& definition, const FoundSteps& found)
      : definition_(definition), found_(found), sources_(found.writes.size()) {
    std::map<int, size_t> writers;
    for (size_t step = 0; step < found.writes.size(); ++step) {
      for (const NodeId id : definition.graph.reachable(definition.values_of(found.writes[step]))) {
        const Node node = definition.graph[id];
        if (node.is<ir::Load>() && writers.contains(node.as<ir::Load>().slot))
          sources_[step].insert(writers[node.as<ir::Load>().slot]);
      }
      for (const int slot : found.writes[step]) writers[slot] = step;
    }
  }

  /// Lower is better: whether a temporary still outgrows the inputs, and the passes over blocks.
  using Cost = std::pair<bool, int>;
  static constexpr Cost kUnblocked{true, INT32_MAX};

  [[nodiscard]] std::pair<Cost, std::vector<Phase>> best() const {
    Phase whole{.steps = std::vector<size_t>(sources_.size())};
    std::iota(whole.steps.begin(), whole.steps.end(), 0);
    std::pair<Cost, std::vector<Phase>> best{kUnblocked, {whole}};
    for (int axis = 0; axis < std::ssize(definition_.variant.axes) && !found_.streamed.empty();
         ++axis) {
      std::vector<Phase> phases = along(axis);
      if (phases.empty()) continue;
      const Cost cost = share_blocks(phases);
      if (cost < best.first) best = {cost, std::move(phases)};
    }
    return best;
  }

 private:
  [[nodiscard]] bool streams(size_t step) const {
    return std::ranges::any_of(found_.writes[step],
                               [&](int slot) { return found_.streamed.contains(slot); });
  }

  [[nodiscard]] bool maps(size_t step, int axis) const {
    const CutAxis cut(definition_, axis);
    return std::ranges::all_of(found_.writes[step], [&](int slot) { return cut.maps(slot); });
  }

  [[nodiscard]] bool allows(size_t step, int axis) const {
    const CutAxis cut(definition_, axis);
    return std::ranges::all_of(found_.writes[step], [&](int slot) {
      return cut.maps(slot) || (cut.folds(slot) && !streams(step));
    });
  }

  /// Steps of odd levels run in blocks, and the others between those. Empty if it cannot be done.
  [[nodiscard]] std::vector<Phase> along(int axis) const {
    std::vector<int> levels(sources_.size());
    std::map<int, std::set<size_t>> by_level;
    for (size_t step = 0; step < sources_.size(); ++step) {
      int& level = levels[step];
      bool is_wide = streams(step);
      for (const size_t source : sources_[step]) {
        is_wide |= streams(source);
        level = std::max(level,
                         levels[source] + (levels[source] % 2 == 1 && !maps(source, axis) ? 1 : 0));
      }
      if (is_wide && !allows(step, axis)) return {};
      if (level % 2 == 0 ? is_wide : !allows(step, axis)) ++level;
      const auto is_streamed = [&](int slot) { return found_.streamed.contains(slot); };
      if (!std::ranges::all_of(found_.writes[step], is_streamed))
        add_with_streamed_sources(step, by_level[level]);
    }
    std::vector<Phase> phases;
    phases.reserve(by_level.size());
    for (const auto& [level, steps] : by_level)
      phases.push_back({{steps.begin(), steps.end()}, level % 2 == 1 ? blockable(steps) : 0});
    return phases;
  }

  void add_with_streamed_sources(size_t step, std::set<size_t>& steps) const {
    if (!steps.insert(step).second) return;
    for (const size_t source : sources_[step]) {
      if (streams(source)) add_with_streamed_sources(source, steps);
    }
  }

  [[nodiscard]] AxisSet blockable(const std::set<size_t>& steps) const {
    AxisSet axes = 0;
    for (int axis = 0; axis < std::ssize(definition_.variant.axes); ++axis) {
      const auto is_ready = [&](size_t source) {
        return !steps.contains(source) || maps(source, axis);
      };
      const auto fits = [&](size_t step) {
        return allows(step, axis) && std::ranges::all_of(sources_[step], is_ready);
      };
      if (std::ranges::all_of(steps, fits)) axes |= axis_bit(axis);
    }
    return axes;
  }

  /// See Step::blocks_of.
  Cost share_blocks(std::vector<Phase>& phases) const {
    AxisSet shared = ~AxisSet{0};
    int passes = 0;
    for (const Phase& phase : phases) {
      if (phase.blocked == 0) continue;
      shared &= phase.blocked;
      ++passes;
    }
    for (Phase& phase : phases) phase.blocked &= shared;
    const auto still_outgrows = [&](int slot) {
      return definition_.outgrows_inputs(definition_.variant.slots[slot].axes() & ~shared);
    };
    return {std::ranges::any_of(found_.streamed, still_outgrows), passes};
  }

  const Definition& definition_;
  const FoundSteps& found_;
  std::vector<std::set<size_t>> sources_;  ///< By step, those whose slots it reads.
};

void count_from_block_starts(Definition& definition, const std::vector<int>& slots, AxisSet axes) {
  Graph& graph = definition.graph;
  for (const int slot : slots) {
    NodeId& value = definition.variant.slots[slot].value;
    value = graph.substitute(value, [&](NodeId id) {
      const Node node = graph[id];
      if (!node.is<ir::Coordinate>() || (node.axes & axes) == 0) return kNone;
      const NodeId start = graph.intern({.operation = ir::BlockStart{},
                                         .type = ValueType::Integer,
                                         .over = node.axes,
                                         .uniform = true});
      return graph.map(P::Add, {id, start});
    });
  }
}

}  // namespace

Program find_program(Definition& definition, const std::vector<int>& slots, StepOptions options) {
  Definition other = definition;
  FoundSteps found = find_steps(definition, slots, options);
  auto [cost, phases] = Phaser(definition, found).best();
  if (cost.first && !found.streamed.empty()) {
    options.cuts_folds = true;
    FoundSteps finer = find_steps(other, slots, options);
    if (auto [finer_cost, finer_phases] = Phaser(other, finer).best(); !finer_cost.first) {
      definition = std::move(other);
      found = std::move(finer);
      cost = finer_cost;
      phases = std::move(finer_phases);
    }
  }
  std::set<size_t> shifted;
  for (Phase& phase : phases) {
    if (phase.blocked == 0) continue;
    std::vector<int> written;
    for (const size_t step : phase.steps)
      std::ranges::copy(found.writes[step], std::back_inserter(written));
    if (cost.second == 1)
      phase.mask = find_mask(definition, written, found.streamed, phase.blocked);
    const AxisSet moved =
        phase.blocked | (phase.mask.row == kNone ? 0 : axis_bit(phase.mask.column));
    for (const size_t step : phase.steps) {
      if (shifted.insert(step).second)
        count_from_block_starts(definition, found.writes[step], moved);
    }
  }
  return {std::move(found.writes), std::move(phases)};
}

}  // namespace halograd::internal
