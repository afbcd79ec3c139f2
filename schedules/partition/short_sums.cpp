#include "schedules/partition/short_sums.h"

#include <algorithm>

namespace halograd::internal {
namespace {

/// Whether the form has one level of reductions, from which its one output group follows in place.
bool is_one_reduction(const KernelGraph& form) {
  if (form.pattern != Pattern::RowReduce && form.pattern != Pattern::ColumnReduce) return false;
  const std::vector<NodeId> reductions = form.nodes_of<ir::Reduce>();
  const std::vector<std::vector<int>> groups = form.output_groups();
  const AxisSet loops = form.loops_of(groups[0][0]);
  const auto is_like_first = [&](NodeId id) {
    const Node node = form.graph[id];
    return node.axes == loops && node.over == form.graph[reductions[0]].over &&
           !form.graph.any_of(node.args[0], is_reduce);
  };
  return groups.size() == 1 && loops != 0 && std::ranges::all_of(reductions, is_like_first) &&
         form.nodes_of<ir::Scatter, ir::Adjoint>().empty() && is_read_in_place(form, loops);
}

}  // namespace

AxisSet axes_of(const KernelGraph& form, AxisSet loops) {
  AxisSet axes = 0;
  for (const int loop : members(loops)) axes |= form.kernel.loops[loop].axes;
  return axes;
}

void add_route(std::vector<KernelGraph>& forms, KernelGraph form, Pattern pattern,
               const Condition& when) {
  form.pattern = pattern;
  form.kernel.pattern = pattern_name(pattern);
  form.kernel.when = when.id();
  form.only_f32 = true;
  forms.push_back(std::move(form));
}

bool is_read_in_place(const KernelGraph& kernel, AxisSet loops) {
  return std::ranges::none_of(kernel.graph.nodes(), [&](const Node& node) {
    return (node.is<ir::Gather, ir::Scatter, ir::Adjoint>()) && (node.over & loops) != 0 &&
           kernel.graph.any_of(node.args[0], is_reduce);
  });
}

/// Their partial results would be as large as their terms.
void add_short_sums(Graph& graph, std::vector<KernelGraph>& forms, bool for_gpu) {
  constexpr int kFewTerms = 32;
  constexpr int kManyResults = 2048;
  std::vector<KernelGraph> routes;
  for (const KernelGraph& form : forms) {
    if (!is_one_reduction(form) || (!for_gpu && form.pattern != Pattern::ColumnReduce)) continue;
    const Node reduction = form.graph[form.nodes_of<ir::Reduce>()[0]];
    Condition when = Condition(graph)
                         .below(graph.extent(axes_of(form, reduction.over)), kFewTerms)
                         .at_least(graph.extent(axes_of(form, reduction.axes)), kManyResults);
    if (form.kernel.when != kNone) when = when.with(form.kernel.when);
    add_route(routes, form, Pattern::Window, when);
  }
  // Of routes that cost the same, the first is taken.
  forms.insert(forms.begin() + 1, routes.begin(), routes.end());
}

}  // namespace halograd::internal
