// Restates a step in terms of loops and buffers.
#include <algorithm>
#include <bit>
#include <cmath>

#include "schedules/partition/step_axes.h"

namespace halograd::internal {
namespace {

class Builder {
 public:
  Builder(const Definition& definition, const std::vector<Loop>& loops) : definition_(definition) {
    result_.kernel.loops = loops;
  }

  KernelGraph build(std::vector<int> writes, const std::vector<AxisSet>& merged) {
    const std::vector<Slot>& slots = definition_.variant.slots;
    std::stable_sort(writes.begin(), writes.end(), [&](int a, int b) {
      return loops_of(slots[a].axes()) > loops_of(slots[b].axes());
    });
    std::vector<NodeId> values;
    values.reserve(writes.size());
    for (const int slot : writes) values.push_back(copy(slots[slot].value));
    for (size_t i = 0; i < writes.size(); ++i) add_buffer(writes[i], values[i]);
    for (size_t buffer = 0; buffer < result_.values.size(); ++buffer) {
      lay_out(static_cast<int>(buffer), merged);
    }
    for (size_t axis = 0; axis < definition_.variant.axes.size(); ++axis) {
      const int loop = result_.loop_of(static_cast<int>(axis));
      if (loop != kNone) result_.loops_by_axis_name[definition_.variant.axes[axis].name] = loop;
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] AxisSet loops_of(AxisSet axes) const {
    AxisSet set = 0;
    const std::vector<Loop>& loops = result_.kernel.loops;
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      if ((loops[loop].axes & axes) != 0) set |= axis_bit(static_cast<int>(loop));
    }
    return set;
  }

  int add_buffer(int slot, NodeId value) {
    result_.kernel.buffers.push_back({.slot = slot, .written = value != kNone});
    result_.values.push_back(value);
    result_.buffer_names.push_back(definition_.variant.slots[slot].name);
    if (definition_.variant.slots[slot].bytes == Bytes::Unsigned)
      result_.u8_buffers.push_back(static_cast<int>(result_.buffer_types.size()));
    result_.buffer_types.push_back(definition_.variant.slots[slot].type);
    return static_cast<int>(result_.values.size()) - 1;
  }

  /// The nodes of a recurrence's body vary along its loops, which are `of_body`.
  NodeId copy(NodeId id, AxisSet of_body = 0) {
    if (const auto found = copies_.find(id); found != copies_.end()) return found->second;
    const Node source = definition_.graph[id];
    Node node = source;
    node.axes = source.uniform ? 0 : loops_of(source.axes) | of_body;
    node.over = loops_of(source.over);
    if (source.is<ir::Zero>()) {
      node.operation = ir::Constant{};
    } else if (source.uniform &&
               (!source.is<ir::Constant>() || std::isinf(source.as<ir::Constant>().number))) {
      // Infinity is passed too, since for integers it is the limit of a dtype that only the call
      // knows.
      node = {.operation = ir::Attribute{static_cast<int>(result_.scalar_types.size())},
              .type = source.type,
              .uniform = true};
      result_.kernel.scalars.push_back(id);
      result_.scalar_types.push_back(source.type);
    } else if (source.is<ir::Load>()) {
      node.operation = ir::Load{add_buffer(source.as<ir::Load>().slot, kNone)};
    } else {
      sort_args(source, node.args);
      for (NodeId& arg : node.args) arg = copy(arg, of_body);
    }
    if (source.is<ir::Recurrence>()) {
      const ir::Recurrence kind = source.as<ir::Recurrence>();
      node.operation = ir::Recurrence{copy(kind.body, node.axes), kind.state, kind.reversed};
    }
    return copies_[id] = result_.graph.intern(std::move(node));
  }

  /// Orders indices and commuting operands by their loops, whatever the op's axes were called.
  void sort_args(const Node& source, std::vector<NodeId>& args) const {
    if (is_map(source, Primitive::Mul) &&
        loops_of(definition_.graph[args[0]].axes) > loops_of(definition_.graph[args[1]].axes)) {
      std::swap(args[0], args[1]);
    }
    if (!source.is<ir::Gather, ir::Scatter, ir::Adjoint>()) return;
    std::map<AxisSet, NodeId> by_loop;
    for (const auto& [axis, index] : indices_of(source)) by_loop[loops_of(axis_bit(axis))] = index;
    size_t arg = 1;
    for (const auto& [loop, index] : by_loop) args[arg++] = index;
  }

  /// The loops that advance with the innermost one, by a shift or a like formula.
  [[nodiscard]] AxisSet vector_loops() const {
    const Graph& graph = result_.graph;
    AxisSet loops = 1;
    for (const Node& node : graph.nodes()) {
      if (!node.is<ir::Gather, ir::Scatter, ir::Adjoint>()) continue;
      for (const auto& [loop, index] : indices_of(node)) {
        if (reads_data(graph, index)) continue;
        if (node.is<ir::Gather>() && contains(graph[index].axes, 0)) loops |= axis_bit(loop);
        if (node.is<ir::Scatter, ir::Adjoint>() && loop == 0) loops |= graph[index].axes;
      }
    }
    return loops;
  }

  /// Whether the buffer is only ever read at positions that come from a tensor.
  [[nodiscard]] bool is_looked_up(int buffer) const {
    const Graph& graph = result_.graph;
    bool looked_up = false;
    for (const Node& node : graph.nodes()) {
      for (size_t i = 0; i < node.args.size(); ++i) {
        const Node arg = graph[node.args[i]];
        if (!arg.is<ir::Load>() || arg.as<ir::Load>().slot != buffer) continue;
        if (!node.is<ir::Gather>() || i != 0 || !reads_data(graph, node.args[1]) ||
            !contains(graph[node.args[1]].axes, 0)) {
          return false;
        }
        looked_up = true;
      }
    }
    return looked_up;
  }

  void lay_out(int index, const std::vector<AxisSet>& merged) {
    Buffer& buffer = result_.kernel.buffers[index];
    AxisSet remaining = loops_of(definition_.variant.slots[buffer.slot].axes());
    const AxisSet vectorized = remaining & (buffer.written ? 1 : vector_loops());
    if (vectorized != 0 && merged.empty() && !is_looked_up(index)) {
      buffer.dims.push_back(axis_bit(std::countr_zero(vectorized)));
      buffer.inner_stride = buffer.written ? InnerStride::Unit : InnerStride::UnitOrSplat;
      remaining &= ~buffer.dims[0];
    }
    while (remaining != 0) {
      AxisSet dim = axis_bit(std::countr_zero(remaining));
      for (const AxisSet group : merged) {
        if ((group & dim) != 0 && is_subset(group, remaining)) dim = group;
      }
      buffer.dims.push_back(dim);
      remaining &= ~dim;
    }
  }

  const Definition& definition_;
  KernelGraph result_;
  std::map<NodeId, NodeId> copies_;
};

}  // namespace

KernelGraph build_kernel_graph(const Definition& definition, const std::vector<int>& writes,
                               const std::vector<Loop>& loops, const std::vector<AxisSet>& merged) {
  return Builder(definition, loops).build(writes, merged);
}

}  // namespace halograd::internal
