// The forms of a step: one kernel for each choice of its innermost loop.
#include <algorithm>

#include "schedules/partition/aligned_axes.h"
#include "schedules/partition/short_sums.h"
#include "schedules/partition/step_axes.h"

namespace halograd::internal {
namespace {

/// Such a matrix is as often transposed as not.
bool is_matrix_times_vector(const StepAxes& axes, int lead) {
  const Graph& graph = axes.graph();
  const Node sum = graph[axes.definition().variant.slots[axes.writes()[0]].value];
  if (!is_reduce(sum) || !is_map(graph[sum.args[0]], Primitive::Mul)) return false;
  const std::vector<NodeId> factors = graph[sum.args[0]].args;
  return std::ranges::all_of(factors, [&](NodeId id) { return graph[id].is<ir::Load>(); }) &&
         (graph[factors[0]].axes == sum.over) != (graph[factors[1]].axes == sum.over) &&
         axes.definition().variant.slots[lead].shape.size() == 2 && sum.axes != 0;
}

}  // namespace

KernelGraph plain_form(const StepAxes& axes) {
  const int result = axes.writes()[0];
  KernelGraph form = axes.build(axes.loops_for(axes.order_of(result, false, true)));
  finish_form(form, Pattern::PlainHalide, result);
  form.plain = *axes.plain();
  // An autoscheduler takes the first dimension of each buffer to be dense.
  for (Buffer& buffer : form.kernel.buffers) {
    const Order order = axes.order_of(buffer.slot, false, true);
    buffer.dims.clear();
    for (const int axis : order) buffer.dims.push_back(axis_bit(form.loop_of(axis)));
    buffer.inner_stride = order.empty() ? InnerStride::Any : InnerStride::Unit;
  }
  return form;
}

KernelGraph repair_form(const StepAxes& axes) {
  const int result = axes.writes()[0];
  KernelGraph form = axes.build(axes.loops_for(axes.order_of(result, false, true)), {0});
  finish_form(form, Pattern::Fallback, result);
  form.repairs = true;
  return form;
}

std::vector<KernelGraph> forms_by_inner_loop(const StepAxes& axes) {
  const AxisSet domain = axes.iterated();
  const int lead = axes.slot_covering(domain);
  std::vector<KernelGraph> forms;
  std::vector orders{axes.order_of(lead, false, true), axes.order_of(lead, false, false),
                     axes.order_of(lead, true, true)};
  // Over all pairs of points, vectors are best filled with points rather than coordinates.
  if (const int pairs = axes.slot_of_pairs(); pairs != kNone)
    orders.push_back(axes.order_of(pairs, false, true));
  if (is_matrix_times_vector(axes, lead)) orders.emplace_back(orders[0].rbegin(), orders[0].rend());
  for (Order& order : orders) {
    std::erase_if(order, [&](int axis) { return !contains(domain, axis); });
    KernelGraph form = axes.build(axes.loops_for(order));
    const auto same = [&](const KernelGraph& other) {
      return other.kernel.loops[0].axes == form.kernel.loops[0].axes;
    };
    if (std::any_of(forms.begin(), forms.end(), same)) continue;
    finish_form(form, classify(form), lead);
    forms.push_back(std::move(form));
  }
  return forms;
}

std::vector<KernelGraph> kernel_forms(Definition& definition, const std::vector<int>& writes,
                                      bool with_routes) {
  const StepAxes axes(definition, writes);
  if (axes.plain() != nullptr) return {plain_form(axes)};
  if (axes.reads_its_result()) return {repair_form(axes)};
  for (const NodeId id : axes.nodes()) {
    if (const auto contraction = match_contraction(definition.graph, id)) {
      return contraction_forms(definition, axes, *contraction, with_routes);
    }
  }
  std::vector<KernelGraph> forms = forms_by_inner_loop(axes);
  // Windows slide along all other axes, so only channels make whole vectors.
  for (size_t last = forms.size() - 1; last > 0; --last) {
    if (forms[last].pattern == Pattern::Window)
      return {forms.begin() + static_cast<ptrdiff_t>(last), forms.end()};
  }
  const auto has_taps = [&](NodeId id) { return sums_windows(definition.graph, id); };
  const bool is_wide =
      axes.outgrows_its_slots()
          ? definition.outgrows_inputs(definition.variant.slots[writes[0]].axes()) ||
                std::ranges::any_of(axes.nodes(), has_taps)
          : definition.outgrows(axes.iterated());
  if (with_routes && is_wide && !definition.keeps_forward_whole)
    add_short_sums(definition.graph, forms, false);
  if (with_routes && !definition.keeps_forward_whole)
    std::ranges::move(aligned_forms(definition, axes), std::back_inserter(forms));
  return forms;
}

}  // namespace halograd::internal
