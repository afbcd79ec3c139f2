#include "schedules/partition/gpu_forms.h"

#include <algorithm>

#include "ops/ir/condition.h"
#include "schedules/partition/step_axes.h"

namespace halograd::internal::gpu {
namespace {

using P = Primitive;

/// Fusing pays if there are several levels, or if the output is as large as the rows.
bool fuses_rows(const KernelGraph& kernel) {
  const std::vector<NodeId> fused = fused_reductions(kernel);
  if (fused.empty()) return false;
  const Node first = kernel.graph[fused[0]];
  const auto is_nested = [&](NodeId id) {
    return kernel.graph.any_of(kernel.graph[id].args[0], is_reduce);
  };
  return std::ranges::any_of(fused, is_nested) ||
         kernel.loops_of(kernel.output_groups()[0][0]) == (first.axes | first.over);
}

/// One block for each of a few long rows would leave the device idle.
Condition has_few_long_rows(Graph& graph, const KernelGraph& form) {
  constexpr int kFewRows = 128;
  constexpr int kLongRow = 32768;
  const Node reduction = form.graph[fused_reductions(form)[0]];
  return Condition(graph)
      .below(graph.extent(axes_of(form, reduction.axes)), kFewRows)
      .at_least(graph.extent(axes_of(form, reduction.over)), kLongRow);
}

std::vector<KernelGraph> other_forms(Graph& graph, const StepAxes& axes, bool with_routes) {
  std::vector<KernelGraph> forms = forms_by_inner_loop(axes);
  for (KernelGraph& form : forms) {
    if (form.pattern != Pattern::RowFused && form.pattern != Pattern::RowReduce) continue;
    form.pattern = fuses_rows(form) ? Pattern::RowFused : Pattern::RowReduce;
    form.kernel.pattern = pattern_name(form.pattern);
  }
  if (!with_routes) return {forms[0]};
  const auto fused = std::ranges::find(forms, Pattern::RowFused, &KernelGraph::pattern);
  if (fused != forms.end())
    add_route(forms, *fused, Pattern::RowReduce, has_few_long_rows(graph, *fused));
  return forms;
}

/// The loops of each of `groups` in turn. A windowed operand's channels come first in theirs.
std::vector<Loop> loops_of_groups(const StepAxes& axes, const Contraction& contraction,
                                  const std::vector<AxisSet>& groups, bool channels_last) {
  Order channels;
  if (const Node a = axes.graph()[contraction.a]; a.is<ir::Gather>() && channels_last) {
    const int source = axes.slot_covering(axes.graph()[a.args[0]].axes);
    if (axes.has_channels(source)) channels = {axes.order_of(source, true, true)[0]};
  }
  std::vector<Loop> loops;
  for (const AxisSet group : groups) {
    Order order = channels;
    std::ranges::copy(axes.order_of(axes.slot_covering(group), channels_last, true),
                      std::back_inserter(order));
    axes.append_missing(loops, order, group);
  }
  axes.append_missing(loops, {}, axes.all());
  return loops;
}

std::vector<KernelGraph> contraction_forms(Graph& graph, const StepAxes& axes, const Contraction& c,
                                           bool with_routes) {
  constexpr int kNarrow = 4;
  constexpr int kSmallMatrix = 512;
  constexpr int kManyMatrices = 32;
  constexpr int kLongSum = 4096;
  constexpr int kFewResults = 1 << 19;
  const bool windowed = is_window_gather(graph, c.a);
  // Taps among the rows mean a small result and a long sum, as in a filter's gradient.
  const bool splits = windowed && (taps_of(graph, graph[c.a]) & c.m) != 0;
  KernelGraph tiled = axes.build(loops_of_groups(axes, c, {c.n, c.k, c.m}, true), {0});
  finish_form(tiled, splits ? Pattern::SplitContraction : Pattern::Contraction, axes.writes()[0]);
  std::vector<KernelGraph> forms{tiled};

  // A tile would be nearly empty, as in a product with a vector or a depthwise convolution.
  const Condition always(graph);
  const Condition few_columns = always.below(graph.extent(c.n), kNarrow);
  const Condition few_rows = always.below(graph.extent(c.m), kNarrow);
  const Condition many_small = always.below(graph.extent(c.m | c.n), kSmallMatrix)
                                   .at_least(graph.extent(c.batch), kManyMatrices);
  NodeId either = few_columns.id();
  if (!windowed) either = graph.map(P::Or, {either, few_rows.id()});
  if (c.batch != 0) either = graph.map(P::Or, {either, many_small.id()});
  const Condition narrow = always.with(either);
  const auto add_reduction = [&](AxisSet inner, const Condition& when) {
    KernelGraph form = axes.build(loops_of_groups(axes, c, {inner, c.k, c.n, c.m}, false));
    const Pattern pattern = inner == c.k ? Pattern::RowReduce : Pattern::ColumnReduce;
    finish_form(form, pattern, axes.slot_covering(inner | c.k));
    add_route(forms, std::move(form), pattern, when);
  };
  add_reduction(windowed && !splits ? c.m : c.k, narrow);
  // It saves too much to be left out of any step or type.
  forms.back().only_f32 = false;
  if (windowed || !with_routes || adds_a_temporary(axes)) return forms;
  add_reduction(c.n, few_rows);
  add_reduction(c.m, few_columns);
  add_route(forms, tiled, Pattern::SplitContraction,
            always.unless(narrow)
                .at_least(graph.extent(c.k), kLongSum)
                .below(graph.extent(c.m | c.n | c.batch), kFewResults));
  return forms;
}

std::vector<KernelGraph> all_forms(Definition& definition, const StepAxes& axes, bool with_routes) {
  if (axes.plain() != nullptr) return {plain_form(axes)};
  if (axes.reads_its_result()) return {repair_form(axes)};
  for (const NodeId id : axes.nodes()) {
    if (const auto contraction = match_contraction(definition.graph, id)) {
      return contraction_forms(definition.graph, axes, *contraction, with_routes);
    }
  }
  return other_forms(definition.graph, axes, with_routes);
}

}  // namespace

std::vector<KernelGraph> forms(Definition& definition, const std::vector<int>& writes,
                               bool with_routes) {
  std::vector<KernelGraph> found = all_forms(definition, {definition, writes}, with_routes);
  if (with_routes) add_short_sums(definition.graph, found, true);
  for (KernelGraph& form : found) {
    // Any form takes any strides, so the others only add speed.
    if (form.kernel.when == kNone) form.only_f32 = &form != found.data();
    for (size_t index = 0; index < form.values.size(); ++index) {
      Buffer& buffer = form.kernel.buffers[index];
      const bool reads_back =
          form.pattern == Pattern::Scatter || form.pattern == Pattern::Recurrence;
      buffer.takes_16_bits =
          form.buffer_types[index] == ValueType::Real && !(buffer.written && reads_back);
    }
  }
  return found;
}

std::vector<NodeId> fused_reductions(const KernelGraph& kernel) {
  const Graph& graph = kernel.graph;
  std::vector<NodeId> fused;
  for (const NodeId id : kernel.nodes_of<ir::Reduce>()) {
    const Node node = graph[id];
    const Node first = fused.empty() ? node : graph[fused[0]];
    const auto differs = [&](const Node& other) {
      return is_reduce(other) && (other.axes != first.axes || other.over != first.over);
    };
    if (contains(node.over, 0) && is_read_in_place(kernel, node.axes) && !graph.any_of(id, differs))
      fused.push_back(id);
  }
  return fused;
}

}  // namespace halograd::internal::gpu
