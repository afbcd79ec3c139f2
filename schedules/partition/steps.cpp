#include "schedules/partition/steps.h"

#include <algorithm>
#include <bit>
#include <set>

#include "ops/ir/masks.h"
#include "ops/ir/matchers.h"
#include "ops/ir/products.h"
#include "ops/ir/recurrences.h"
#include "schedules/partition/stores.h"

namespace halograd::internal {
namespace {

using P = Primitive;

class StepFinder {
 public:
  StepFinder(Definition& definition, const StepOptions& options)
      : definition_(definition), graph_(definition.graph), options_(options) {}

  FoundSteps find(std::vector<int> slots) {
    for (const int slot : slots) {
      NodeId& value = definition_.variant.slots[slot].value;
      value = prepared(value);
    }
    for (const auto& [id, slot] : options_.homes) homes_[prepared(id)] = slot;
    cut_recurrences(slots);
    std::set<NodeId> given = shared_operands(slots);
    for (const auto& [id, slot] : homes_) given.insert(id);
    Stores stores =
        definition_.keeps_forward_whole ? Stores() : choose_stores(definition_, slots, given);
    if (options_.cuts_folds) {
      for (const NodeId value : definition_.values_of(slots)) stores.folds.erase(value);
      stores.nodes.merge(stores.folds);
    }
    for (const NodeId id : stores.nodes) cut(id);
    group_results(slots);

    FoundSteps found{steps_};
    for (const std::vector<int>& step : steps_) {
      for (const int slot : step) {
        const Slot& info = definition_.variant.slots[slot];
        const auto kept = std::ranges::find(definition_.kept, slot, &KeptValue::slot);
        if (info.role != Role::Temporary || (kept != definition_.kept.end() && kept->when == kNone))
          continue;
        if (definition_.outgrows(info.axes()) || stores.streamed.contains(info.axes()))
          found.streamed.insert(slot);
      }
    }
    return found;
  }

 private:
  NodeId prepared(NodeId value) {
    return with_masked_operands(with_plain_contractions(definition_, value));
  }

  void group_results(const std::vector<int>& slots) {
    std::vector<int> together;
    bool shares_work = options_.all_wanted;
    for (const int slot : slots) {
      const bool alone = isolate(slot);
      const NodeId value = definition_.variant.slots[slot].value;
      if (alone || graph_[value].is<ir::Load>() || has_loops_of_its_own(value)) {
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
  }

  /// Such a sum shares no pass over memory with other results, and wants its own innermost loop.
  [[nodiscard]] bool has_loops_of_its_own(NodeId value) const {
    return std::ranges::any_of(graph_.reachable({value}), [&](NodeId id) {
      const Node node = graph_[id];
      return !steps_.empty() && is_reduce(node) && definition_.outgrows(node.axes | node.over) &&
             reads_data(graph_, id);
    });
  }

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

  /// Gives each recurrence a step, first to last. Takes out the slots that those steps write.
  void cut_recurrences(std::vector<int>& slots) {
    for (;;) {
      const std::vector<NodeId> nodes = graph_.reachable(definition_.values_of(slots));
      const auto first =
          std::ranges::find_if(nodes, [&](NodeId id) { return graph_[id].is<ir::Recurrence>(); });
      if (first == nodes.end()) return;
      cut_recurrence(graph_[*first], slots);
    }
  }

  /// Pointwise work before and after it joins the step. Its kernel reads each state back from a
  /// slot that it writes.
  void cut_recurrence(Node node, std::vector<int>& slots) {
    const std::vector<NodeId> states = states_of(graph_, node);
    for (NodeId& arg : node.args) {
      arg = graph_.substitute(
          arg, [&](NodeId id) { return needs_a_stage(graph_[id]) ? cut(id) : kNone; });
    }
    const std::vector<NodeId> prepared = states_of(graph_, node);
    std::vector<int> writes;
    std::erase_if(slots, [&](int slot) {
      const Slot& own = definition_.variant.slots[slot];
      if (own.axes() != node.axes || !finishes(own.value, states)) return false;
      writes.push_back(slot);
      return true;
    });
    const std::vector<NodeId> written = definition_.values_of(writes);
    const std::vector<NodeId> read_later = graph_.reachable(definition_.values_of(slots));
    Replacements within, later;
    for (size_t state = 0; state < states.size(); ++state) {
      const NodeId id = states[state];
      within[id] = prepared[state];
      if (std::ranges::count(written, id) != 0 && !std::ranges::binary_search(read_later, id))
        continue;
      writes.push_back(definition_.temporary(id, "temporary"));
      later[id] = definition_.load(writes.back());
      order_for_lanes(definition_.variant.slots[writes.back()], node);
    }
    replace_in(writes, within);
    replace_in(slots, later);
    steps_.push_back(writes);
  }

  /// Lanes go across lines, and best along the innermost axis of the op's largest tensor.
  void order_for_lanes(Slot& stored, const Node& recurrence) const {
    if (stored.layout_like != kNone) return;
    const AxisSet lines = recurrence.axes & ~recurrence.over;
    int inner = kNone;
    int most = 0;
    for (const Slot& slot : definition_.variant.slots) {
      const int shared = std::popcount(slot.axes() & recurrence.axes);
      if (slot.parameter == kNone || shared <= most) continue;
      for (const Term& term : slot.shape) {
        if (!contains(lines, term.axes.back())) continue;
        inner = term.axes.back();
        most = shared;
      }
    }
    std::ranges::stable_partition(stored.shape,
                                  [&](const Term& term) { return term.axes[0] != inner; });
  }

  void replace_in(const std::vector<int>& slots, const Replacements& known) {
    for (const int slot : slots) {
      NodeId& value = definition_.variant.slots[slot].value;
      value = replace_known(graph_, value, known);
    }
  }

  /// Whether `value` follows from some of `states` by pointwise work alone.
  [[nodiscard]] bool finishes(NodeId value, const std::vector<NodeId>& states) const {
    bool reads_state = false;
    std::set<NodeId> seen;
    for (std::vector<NodeId> pending{value}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      const Node node = graph_[id];
      if (!seen.insert(id).second) continue;
      if (std::ranges::count(states, id) != 0) {
        reads_state = true;
      } else if (node.is<ir::Map>()) {
        pending.insert(pending.end(), node.args.begin(), node.args.end());
      } else if (graph_.any_of(id, needs_a_stage)) {
        return false;
      }
    }
    return reads_state;
  }

  /// An operand that holds a contraction itself is cut first, so that other values read it too. So
  /// is a contraction under a mask, which both the operand and the repair need.
  std::set<NodeId> shared_operands(const std::vector<int>& slots) {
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
        if (graph_[operand].is<ir::Map>() && graph_.any_of(operand, is_reduce)) {
          operands.insert(operand);
        }
      }
    }
    return operands;
  }

  /// Computes `id` in a step of its own, and gives the load that reads the result.
  NodeId cut(NodeId id) {
    if (const auto found = cuts_.find(id); found != cuts_.end()) return found->second;
    const int slot = homes_.contains(id) ? homes_[id] : definition_.temporary(id, "temporary");
    definition_.variant.slots[slot].value = id;
    isolate(slot);
    steps_.push_back({slot});
    return cuts_[id] = definition_.load(slot);
  }

  [[nodiscard]] bool dequantizes(NodeId id) const {
    return graph_[id].is<ir::Map>() && graph_.any_of(id, [&](const Node& node) {
      return node.is<ir::Load>() && definition_.variant.slots[node.as<ir::Load>().slot].converts;
    });
  }

  /// A contraction's kernel reads `a` in place or through windows, and reduces nothing else.
  NodeId with_plain_operands(const Contraction& contraction) {
    NodeId a = contraction.a;
    NodeId b = contraction.b;
    // Only `b` is computed as it is packed, and weights should never be stored unpacked.
    if (dequantizes(a) && !dequantizes(b)) std::swap(a, b);
    if (is_window_gather(graph_, a)) {
      std::vector<NodeId> args = graph_[a].args;
      if (graph_.any_of(args[0], needs_a_stage) || is_window_gather(graph_, args[0]))
        args[0] = cut(args[0]);
      a = graph_.with_args(a, args);
    } else if (!graph_[a].is<ir::Load>()) {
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
             (node.is<ir::Map>() && std::ranges::count(kPassing, node.primitive()) != 0);
    });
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
      } else if (node.is<ir::Map>()) {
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
    std::map<std::pair<AxisSet, AxisSet>, std::vector<NodeId>> siblings;
    const auto with_foreign = [&](const std::function<NodeId(NodeId)>& replace) {
      return graph_.substitute(before.value, [&](NodeId id) {
        const Node node = graph_[id];
        if (node.is<ir::Map>()) return kNone;
        const bool foreign = is_reduce(node) && (node.over & before.axes()) == 0 &&
                             node.axes != 0 && is_subset(node.axes, before.axes()) &&
                             node.axes != before.axes();
        return foreign ? replace(id) : id;
      });
    };
    with_foreign([&](NodeId id) {
      const Node node = graph_[id];
      if (!match_contraction(graph_, id) && !graph_.any_of(node.args[0], needs_a_stage))
        siblings[{node.axes, node.over}].push_back(id);
      return id;
    });
    for (const auto& [axes, nodes] : siblings) cut_together(nodes);
    const NodeId value = with_foreign([&](NodeId id) { return cut(id); });
    definition_.variant.slots[slot].value = value;
  }

  /// In one pass. They must need no other step.
  void cut_together(const std::vector<NodeId>& nodes) {
    std::vector<int> writes;
    for (const NodeId id : nodes) {
      if (cuts_.contains(id) || homes_.contains(id)) continue;
      writes.push_back(definition_.temporary(id, "temporary"));
      cuts_[id] = definition_.load(writes.back());
    }
    if (!writes.empty()) steps_.push_back(writes);
  }

  [[nodiscard]] bool is_loner(NodeId id) const {
    return stands_alone(graph_[id]) || !summed_scatters(graph_, id).empty();
  }

  NodeId without_loners(NodeId value) {
    return graph_.substitute(
        value, [&](NodeId id) { return is_loner(id) || cuts_.contains(id) ? cut(id) : kNone; });
  }

  NodeId with_plain_arguments(NodeId loner) {
    const Node root = graph_[loner];
    std::vector<NodeId> args = root.args;
    for (NodeId& arg : args) {
      if (root.is<ir::Map>()) {
        arg = with_plain_arguments(arg);
        continue;
      }
      arg = without_loners(arg);
      const bool must_be_stored =
          root.is<ir::Sorted>() && !graph_[arg].uniform && !graph_[arg].is<ir::Load>();
      if (must_be_stored || graph_.any_of(arg, needs_a_stage)) arg = cut(arg);
    }
    return graph_.with_args(loner, args);
  }

  bool isolate_loner(int slot) {
    const Slot before = definition_.variant.slots[slot];
    const bool whole = is_loner(before.value) && graph_[before.value].axes == before.axes() &&
                       !cuts_.contains(before.value);
    const NodeId value = whole ? with_plain_arguments(before.value) : without_loners(before.value);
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
  const StepOptions& options_;
  std::map<NodeId, int> homes_;
  std::map<NodeId, NodeId> cuts_;
  std::vector<std::vector<int>> steps_;
};

}  // namespace

FoundSteps find_steps(Definition& definition, const std::vector<int>& slots,
                      const StepOptions& options) {
  return StepFinder(definition, options).find(slots);
}

}  // namespace halograd::internal
