#include "ops/ir/kernel_graph.h"

#include <array>
#include <bit>

#include "ops/ir/serialize.h"

namespace halograd::internal {

const char* pattern_name(Pattern pattern) {
  constexpr std::array kNames = {"elementwise",       "window",        "fused rows",
                                 "row reduce",        "column reduce", "contraction",
                                 "split contraction", "winograd",      "phases",
                                 "depthwise",         "scatter",       "scan",
                                 "recurrence",        "fallback",      "own schedule",
                                 "autoscheduled",     "dot products"};
  return kNames.at(static_cast<size_t>(pattern));
}

int KernelGraph::loop_of(int axis) const {
  for (size_t loop = 0; loop < kernel.loops.size(); ++loop) {
    if (contains(kernel.loops[loop].axes, axis)) return static_cast<int>(loop);
  }
  return kNone;
}

std::string KernelGraph::identity() const {
  std::vector<Buffer> buffers = kernel.buffers;
  for (Buffer& buffer : buffers) buffer.slot = kNone;
  std::vector<int> fixed;
  fixed.reserve(kernel.loops.size());
  for (const Loop& loop : kernel.loops) fixed.push_back(loop.fixed);
  return serialize(pattern) + serialize(narrow) + serialize(fixed) + serialize(kernel.updates) +
         serialize(kernel.aligns) + serialize(buffers) + serialize(graph.nodes()) +
         serialize(values) + serialize(buffer_types) + serialize(u8_buffers);
}

AxisSet KernelGraph::loops_of(int buffer) const {
  AxisSet loops = 0;
  for (const AxisSet dim : kernel.buffers[buffer].dims) loops |= dim;
  return loops;
}

std::vector<std::vector<int>> KernelGraph::output_groups() const {
  std::vector<std::vector<int>> groups;
  for (int buffer = 0; buffer < static_cast<int>(values.size()); ++buffer) {
    if (values[buffer] == kNone) continue;
    if (groups.empty() || loops_of(groups.back()[0]) != loops_of(buffer)) groups.emplace_back();
    groups.back().push_back(buffer);
  }
  return groups;
}

Contraction contraction_of(const KernelGraph& kernel) {
  const NodeId sum = kernel.nodes_of<ir::Reduce>().at(0);
  const std::optional<Contraction> found = match_contraction(kernel.graph, sum);
  if (!found) throw DefinitionError("its kernel is no contraction");
  return contains(found->n, std::countr_one(found->k)) ? *found : found->swapped();
}

}  // namespace halograd::internal
