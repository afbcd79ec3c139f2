#include "schedules/partition/paired_forms.h"

#include <algorithm>

#include "schedules/partition/short_sums.h"

namespace halograd::internal {
namespace {

/// The load that the operand only moves or pads with zeros, or else kNone. Takes the loops along
/// which it is moved out of `loops`.
NodeId load_under(const Graph& graph, NodeId operand, AxisSet& loops) {
  const Node node = graph[operand];
  loops &= node.axes;
  if (node.is<ir::Load>()) return operand;
  if (!node.is<ir::Gather>()) return kNone;
  if (gather_fill(node) != kNone && !is_constant(graph[gather_fill(node)], 0)) return kNone;
  for (const auto& [loop, index] : indices_of(node)) loops &= ~axis_bit(loop) & ~graph[index].axes;
  return load_under(graph, node.args[0], loops);
}

std::optional<KernelGraph> twin_of(const Variant& variant, KernelGraph form) {
  // Dot products of one row wait for memory anyway.
  if (form.pattern != Pattern::Contraction && form.pattern != Pattern::SplitContraction &&
      (form.pattern != Pattern::Dots || form.narrow))
    return {};
  const Graph& graph = form.graph;
  const Contraction c = contraction_of(form);
  AxisSet loops = c.k;
  const std::array loads{load_under(graph, c.a, loops), load_under(graph, c.b, loops)};
  if (loops == 0 || std::ranges::count(loads, kNone) != 0 || loads[0] == loads[1]) return {};
  for (const NodeId id : loads) {
    Buffer& buffer = form.kernel.buffers[graph[id].as<ir::Load>().slot];
    const Slot& slot = variant.slots[buffer.slot];
    if (slot.role == Role::Temporary || slot.type != ValueType::Real) return {};
    buffer.holds_pairs = true;
  }
  // The rest of the kernel must not see the pairs, nor count the terms.
  Graph rest = graph;
  const NodeId outside = rest.substitute(
      form.values.back(), [&](NodeId id) { return id == c.sum ? rest.constant(0) : kNone; });
  if (rest.any_of(outside, [&](const Node& node) { return ((node.axes | node.over) & c.k) != 0; }))
    return {};
  form.kernel.paired = axes_of(form, loops);
  form.only_f32 = true;
  return form;
}

}  // namespace

void add_paired_forms(const Variant& variant, std::vector<KernelGraph>& forms) {
  const size_t count = forms.size();
  for (size_t index = 0; index < count; ++index) {
    // Pairs are often staged anyway, and can then take the first form's layout.
    if (index != 0 && forms[index].kernel.when == kNone) continue;
    if (std::optional<KernelGraph> twin = twin_of(variant, forms[index]))
      forms.push_back(std::move(*twin));
  }
}

}  // namespace halograd::internal
