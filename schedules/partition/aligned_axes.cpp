#include "schedules/partition/aligned_axes.h"

#include <algorithm>
#include <bit>

#include "ops/ir/condition.h"

namespace halograd::internal {
namespace {

class Aligner {
 public:
  Aligner(Definition& definition, const StepAxes& axes) : when(definition.graph), axes_(axes) {
    const Graph& graph = definition.graph;
    for (const NodeId id : axes.nodes()) {
      if (!graph[id].is<ir::Gather, ir::Scatter>()) continue;
      for (const auto& [axis, index] : indices_of(graph[id])) {
        const Node choice = graph[index];
        if (!is_map(choice, Primitive::Select) || !graph[choice.args[0]].uniform) continue;
        const Node usual = graph[choice.args[1]];
        if (!usual.is<ir::Coordinate>() || !std::has_single_bit(usual.axes)) continue;
        if (leader != kNone && usual.axes != axis_bit(leader)) continue;
        leader = std::countr_zero(usual.axes);
        followers |= axis_bit(axis);
        aligned_.insert(index);
        when = when.with(choice.args[0]);
      }
    }
  }

  /// Empty if the step also takes those axes in another way.
  [[nodiscard]] std::optional<Definition> rewritten() const {
    if (leader == kNone || contains(followers, leader)) return {};
    const auto has_two = [&](AxisSet axes) { return std::popcount(axes & all()) > 1; };
    for (const NodeId id : axes_.nodes()) {
      const Node node = axes_.graph()[id];
      if (has_two(node.axes) || (node.is<ir::Reduce>() && (node.over & all()) != 0)) return {};
      if (!node.is<ir::Gather, ir::Scatter>()) continue;
      for (const auto& [axis, index] : indices_of(node)) {
        if (contains(all(), axis) && !aligned_.contains(index)) return {};
      }
    }
    Definition joined = axes_.definition();
    for (Slot& slot : joined.variant.slots) {
      for (Term& term : slot.shape) {
        std::ranges::replace_if(
            term.axes, [&](int axis) { return contains(followers, axis); }, leader);
      }
    }
    for (const int slot : axes_.writes()) {
      NodeId& value = joined.variant.slots[slot].value;
      value = rewrite(joined, value);
      const auto needs_positions = [&](const Node& node) {
        return !node.uniform && ((node.over & all()) != 0 || (node.axes & followers) != 0 ||
                                 (node.is<ir::Coordinate>() && (node.axes & all()) != 0));
      };
      if (joined.graph.any_of(value, needs_positions)) return {};
    }
    return joined;
  }

  Condition when;
  int leader = kNone;
  AxisSet followers = 0;

 private:
  [[nodiscard]] AxisSet all() const { return followers | axis_bit(leader); }

  NodeId rewrite(Definition& joined, NodeId root) const {
    Graph& graph = joined.graph;
    return graph.substitute(root, [&](NodeId id) {
      const Node node = graph[id];
      if (node.uniform) return id;
      if (node.is<ir::Load>()) return joined.load(node.as<ir::Load>().slot);
      if (!node.is<ir::Gather, ir::Scatter>() || (node.over & followers) == 0) return kNone;
      std::map<int, NodeId> indices;
      for (const auto& [axis, index] : indices_of(node)) {
        if (!contains(followers, axis)) indices[axis] = rewrite(joined, index);
      }
      // What has no other index is left as it is, and so has no such route.
      if (indices.empty()) return id;
      const NodeId operand = rewrite(joined, node.args[0]);
      if (node.is<ir::Scatter>()) {
        return graph.scatter(node.operation, operand, indices,
                             summed_axes(graph, node) & ~axis_bit(leader));
      }
      const NodeId fill = gather_fill(node);
      return graph.gather(operand, indices, fill == kNone ? kNone : rewrite(joined, fill));
    });
  }

  const StepAxes& axes_;
  std::set<NodeId> aligned_;
};

}  // namespace

std::vector<KernelGraph> aligned_forms(Definition& definition, const StepAxes& axes) {
  const Aligner aligner(definition, axes);
  const NodeId one = aligner.when.integer(1);
  const std::optional<Definition> joined = aligner.rewritten();
  if (!joined) return {};
  const StepAxes own(*joined, axes.writes());
  const auto lacks_axes = [&](int slot) {
    const Slot& written = joined->variant.slots[slot];
    return joined->graph[written.value].is<ir::Scatter>() &&
           joined->graph[written.value].axes != written.axes();
  };
  if (std::ranges::any_of(axes.writes(), lacks_axes)) return {};
  std::vector<KernelGraph> forms = forms_by_inner_loop(own);
  for (KernelGraph& form : forms) {
    form.kernel.when = aligner.when.id();
    form.kernel.aligns = true;
    // A scatter reads its indices one by one, so an expanded one needs no copy.
    for (size_t buffer = 0; buffer < form.values.size(); ++buffer) {
      if (form.pattern == Pattern::Scatter && form.buffer_types[buffer] == ValueType::Integer &&
          !form.kernel.buffers[buffer].written)
        form.kernel.buffers[buffer].inner_stride = InnerStride::Any;
    }
    for (const int axis : members(aligner.followers))
      form.kernel.strided_axes.push_back({axis, aligner.leader, one});
  }
  return forms;
}

}  // namespace halograd::internal
