// The forms of matrix products and convolutions, and the conditions under which each route runs.
#include <algorithm>
#include <bit>

#include "ops/ir/condition.h"
#include "schedules/partition/convolution.h"
#include "schedules/partition/step_axes.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// The floats in the widest vector. The routes' kernels count on having that many.
constexpr int kVector = 16;

/// Has the buffer's dimension along one of `loops` come first, with the given stride.
void put_first(Buffer& buffer, AxisSet loops, InnerStride stride = InnerStride::Unit) {
  const auto dim = std::find_if(buffer.dims.begin(), buffer.dims.end(),
                                [&](AxisSet own) { return (own & loops) != 0; });
  if (dim == buffer.dims.end()) return;
  std::rotate(buffer.dims.begin(), dim, dim + 1);
  buffer.inner_stride = stride;
}

AxisSet loops_of(const KernelGraph& form, AxisSet axes) {
  AxisSet loops = 0;
  for (const int axis : members(axes)) loops |= axis_bit(form.loop_of(axis));
  return loops;
}

std::vector<int> buffers_under(const KernelGraph& form, NodeId id) {
  std::vector<int> buffers;
  for (const NodeId part : form.graph.reachable({id})) {
    if (form.graph[part].is<ir::Load>()) buffers.push_back(form.graph[part].as<ir::Load>().slot);
  }
  return buffers;
}

/// The loops are those of n, k and m in turn, each merged but for the axes `apart`, and then the
/// rest. With `transposes_a`, `a` is dense along m rather than k.
KernelGraph tiled_form(const StepAxes& axes, const Contraction& contraction, bool transposes_a,
                       AxisSet apart = 0) {
  const Graph& graph = axes.graph();
  const Node a = graph[contraction.a];
  const bool windowed = a.is<ir::Gather>();
  Order channels;
  if (windowed) {
    const int source = axes.slot_covering(graph[a.args[0]].axes);
    if (axes.has_channels(source)) channels = {axes.order_of(source, true, true)[0]};
  }
  std::vector<Loop> loops;
  std::vector<AxisSet> merged;
  for (const AxisSet group : {contraction.n, contraction.k, contraction.m}) {
    Order order = channels;
    const Order stored = axes.order_of(axes.slot_covering(group), true, true);
    order.insert(order.end(), stored.begin(), stored.end());
    merged.push_back(axes.append_missing(loops, order, group & ~apart));
  }
  axes.append_missing(loops, {}, axes.all());

  KernelGraph form = axes.build(loops, merged);
  // Taps among the rows mean a small result and a long sum, as in a filter's gradient.
  const bool split = windowed && (taps_of(graph, a) & contraction.m) != 0;
  finish_form(form, split ? Pattern::SplitContraction : Pattern::Contraction, axes.writes()[0]);
  form.only_f32 = transposes_a;
  const Contraction own = contraction_of(form);
  const std::vector<int> in_a = buffers_under(form, own.a);
  const std::vector<int> in_b = buffers_under(form, own.b);
  for (int index = 0; index < static_cast<int>(form.values.size()); ++index) {
    Buffer& buffer = form.kernel.buffers[index];
    if (std::count(in_a.begin(), in_a.end(), index) != 0) {
      if (!windowed) put_first(buffer, merged[transposes_a ? 2 : 1]);
      if (!channels.empty()) put_first(buffer, loops_of(form, axis_bit(channels[0])));
    } else if (std::count(in_b.begin(), in_b.end(), index) == 0 && !buffer.dims.empty() &&
               buffer.dims[0] == merged[0]) {
      buffer.inner_stride = buffer.written ? InnerStride::Unit : InnerStride::UnitOrSplat;
    }
  }
  return form;
}

class Routes {
 public:
  Routes(Definition& definition, const StepAxes& axes, const Convolution& convolution)
      : graph_(definition.graph), axes_(axes), c_(convolution), regular_(regular()) {}

  /// No two routes' conditions hold at once, except for forms that differ in layout alone.
  std::vector<KernelGraph> find() {
    if (!has_one_loop(c_.channels) || !has_one_loop(c_.features)) return {};
    add_pointwise();
    add_winograd();
    if (c_.slides[0].spread != kNone && !c_.sums_positions) add_phases();
    if (has_one_loop(c_.groups)) add_depthwise();
    return std::move(forms_);
  }

 private:
  [[nodiscard]] NodeId size(AxisSet axes) const { return graph_.extent(axes); }
  [[nodiscard]] NodeId extent(int axis) const { return size(axis_bit(axis)); }
  [[nodiscard]] NodeId magnitude(NodeId value) const {
    return graph_.map(P::Max, {value, graph_.map(P::Neg, {value})});
  }

  [[nodiscard]] bool has_one_loop(AxisSet axes) const {
    std::vector<Loop> loops;
    return std::has_single_bit(axes_.append_missing(loops, {}, axes));
  }

  /// Nothing is empty, and a spread image ends with its last pixel.
  [[nodiscard]] Condition regular() const {
    Condition all = Condition(graph_).at_least(size(c_.images | c_.groups), 1);
    for (const Slide& slide : c_.slides) {
      all = all.at_least(extent(slide.pixel), 1).at_least(extent(slide.position), 1);
      if (slide.spread == kNone) continue;
      const NodeId gaps = graph_.map(P::Sub, {extent(slide.pixel), all.integer(1)});
      const NodeId last = graph_.map(P::Mul, {gaps, slide.spread});
      all = all.at_least(slide.spread, 1).is(graph_.map(P::Sub, {extent(slide.read), last}), 1);
    }
    return all;
  }

  [[nodiscard]] Condition with_unit_steps() const {
    Condition all = regular_;
    for (const Slide& slide : c_.slides) all = all.is(slide.stride, 1).is(slide.spread, 1);
    return all;
  }

  [[nodiscard]] Condition depthwise() const {
    return regular_.at_least(size(c_.channels | c_.features | c_.taps()), 1)
        .below(size(c_.channels), kVector)
        .below(size(c_.features), kVector / 2)
        .at_least(size(c_.groups), 2);
  }

  [[nodiscard]] Condition pointwise() const {
    Condition all = regular_.is(size(c_.taps()), 1).unless(depthwise());
    for (const Slide& slide : c_.slides) {
      const NodeId steps = graph_.map(P::Sub, {extent(slide.position), all.integer(1)});
      const NodeId last = graph_.map(P::Mul, {steps, slide.stride});
      all = all.is(slide.padding, 0)
                .is(slide.spread, 1)
                .at_least(slide.stride, 1)
                .with(graph_.map(P::Less, {last, extent(slide.pixel)}));
    }
    return all;
  }

  void add(KernelGraph form, const Condition& when) {
    form.kernel.when = when.id();
    form.only_f32 = true;
    forms_.push_back(std::move(form));
  }

  /// A form in which no loops merge. `lanes` are the axes of its first loop.
  [[nodiscard]] KernelGraph unmerged(Pattern pattern, AxisSet lanes) const {
    std::vector<Loop> loops;
    axes_.append_missing(loops, {}, lanes);
    for (const auto axis : {&Slide::tap, &Slide::position, &Slide::read, &Slide::pixel}) {
      for (const Slide& slide : c_.slides) axes_.append_missing(loops, {}, axis_bit(slide.*axis));
    }
    for (const AxisSet group : {c_.channels, c_.features, c_.groups, axes_.all()}) {
      axes_.append_missing(loops, {}, group);
    }
    KernelGraph form = axes_.build(loops, {0});
    finish_form(form, pattern, axes_.writes()[0]);
    return form;
  }

  /// Makes each tensor dense along the form's first loop, and the image along `image_lanes`.
  static void make_dense(KernelGraph& form, AxisSet image_lanes) {
    for (Buffer& buffer : form.kernel.buffers) put_first(buffer, axis_bit(0));
    for (const int buffer : buffers_under(form, convolution_of(form).image)) {
      put_first(form.kernel.buffers[buffer], loops_of(form, image_lanes));
    }
  }

  /// With one tap the convolution is a matrix product, which reads either layout where it lies.
  /// With a stride, the planner copies the pixels that it reads.
  void add_pointwise() {
    const auto is_indexed = [](const Node& node) { return node.is<ir::Gather, ir::Coordinate>(); };
    if (graph_.any_of(c_.image, is_indexed) || !graph_[c_.image].is<ir::Load>()) return;
    const Condition when = pointwise();
    const std::optional<Definition> product = without_windows(is_indexed);
    if (!product) return;
    StepAxes axes(*product, axes_.writes());
    axes.separate(c_.images);
    for (const NodeId id : axes.nodes()) {
      const std::optional<Contraction> found = match_contraction(product->graph, id);
      if (!found) continue;
      const auto with_columns = [&](AxisSet columns) {
        return (found->n & columns) != 0 ? *found : found->swapped();
      };
      const bool for_filter = c_.sums_positions;
      const Contraction channels_last = with_columns(for_filter ? c_.channels : c_.features);
      const Contraction row_major = with_columns(for_filter ? c_.channels : c_.positions());
      if (!product->graph[row_major.a].is<ir::Load>()) return;
      for (KernelGraph form : {tiled_form(axes, channels_last, for_filter),
                               tiled_form(axes, row_major, false, c_.images)}) {
        for (const Slide& slide : c_.slides) {
          form.kernel.strided_axes.push_back({slide.pixel, slide.position, slide.stride});
        }
        add(std::move(form), when);
      }
    }
  }

  /// The step with positions in the place of pixels, and with no taps.
  template <class Test>
  [[nodiscard]] std::optional<Definition> without_windows(Test is_indexed) const {
    Definition product = axes_.definition();
    for (Slot& slot : product.variant.slots) {
      for (Term& term : slot.shape) {
        std::erase_if(term.axes, [&](int axis) { return contains(c_.taps(), axis); });
        for (const Slide& slide : c_.slides) {
          std::replace(term.axes.begin(), term.axes.end(), slide.pixel, slide.position);
        }
      }
      std::erase_if(slot.shape, [](const Term& term) { return term.axes.empty(); });
    }
    Graph& graph = product.graph;
    const Contraction& whole = c_.contraction;
    const std::function<NodeId(NodeId)> rewritten = [&](NodeId id) {
      if (graph[id].is<ir::Load>()) return product.load(graph[id].as<ir::Load>().slot);
      if (id != whole.sum) return graph[id].uniform ? id : kNone;
      const NodeId terms = graph.map(
          P::Mul, {graph.substitute(c_.image, rewritten), graph.substitute(whole.b, rewritten)});
      return graph.sum(terms, whole.k & ~c_.taps());
    };
    NodeId& value = product.variant.slots[axes_.writes()[0]].value;
    value = graph.substitute(value, rewritten);
    if (graph.any_of(value, is_indexed)) return {};
    return product;
  }

  void add_winograd() {
    constexpr int kFewestPositions = 49;
    Condition when = with_unit_steps()
                         .at_least(size(c_.channels), kVector)
                         .at_least(size(c_.features), kVector)
                         .at_least(size(c_.positions() | c_.images), kFewestPositions);
    // Transformed filters that outgrow the cache must serve more positions, unless they are kept.
    constexpr int kCachedFilters = 1 << 16;
    const Node filters = graph_[c_.contraction.b];
    if (!filters.is<ir::Load>() ||
        !axes_.definition().variant.slots[filters.as<ir::Load>().slot].is_frozen) {
      when = when.unless(Condition(graph_)
                             .at_least(size(c_.channels | c_.features), kCachedFilters + 1)
                             .below(size(c_.positions() | c_.images), 3 * kFewestPositions));
    }
    for (const Slide& slide : c_.slides) {
      when = when.is(extent(slide.tap), 3)
                 .is(magnitude(slide.dilation), 1)
                 .at_least(extent(slide.position), 2);
    }
    KernelGraph form = unmerged(Pattern::Winograd, c_.sums_positions ? c_.channels : c_.features);
    make_dense(form, c_.channels);
    if (c_.sums_positions) {
      for (const int buffer : buffers_under(form, convolution_of(form).contraction.b)) {
        put_first(form.kernel.buffers[buffer], loops_of(form, c_.features));
      }
    }
    form.kernel.may_decline = true;
    add(std::move(form), when);
  }

  /// A transposed convolution with a stride, or with too few features to fill a vector.
  void add_phases() {
    // The kernel counts phases times features in 32 bits.
    constexpr int kMostColumns = 1 << 28;
    const NodeId phases = graph_.map(
        P::Mul, {graph_.cast(c_.slides[0].spread, ValueType::Real), c_.slides[1].spread});
    Condition base = regular_.unless(depthwise()).unless(pointwise());
    base = base.at_least(size(c_.channels | c_.features | c_.taps()), 1);
    base = base.below(graph_.map(P::Mul, {phases, size(c_.features)}), kMostColumns);
    for (const Slide& slide : c_.slides) {
      base = base.is(slide.stride, 1)
                 .is(slide.dilation, -1)
                 .at_least(graph_.map(P::Sub, {extent(slide.position), slide.spread}), 0);
    }
    for (const bool narrow : {false, true}) {
      KernelGraph form = unmerged(Pattern::Phases, c_.features);
      make_dense(form, c_.channels);
      form.narrow = narrow;
      form.kernel.may_decline = true;
      if (narrow) {
        // It writes one element at a time, so any layout will do.
        form.kernel.buffers.back().inner_stride = InnerStride::Any;
        add(std::move(form), base.below(size(c_.features), kVector));
      } else {
        add(std::move(form), base.at_least(size(c_.features), kVector).unless(with_unit_steps()));
      }
    }
  }

  /// Lanes take groups if channels lie innermost, and else the positions of a row.
  void add_depthwise() {
    Condition when = depthwise();
    for (const Slide& slide : c_.slides) when = when.at_least(slide.stride, 1);
    KernelGraph across_groups = unmerged(Pattern::Depthwise, c_.groups);
    make_dense(across_groups, c_.groups);
    add(std::move(across_groups), when.at_least(size(c_.groups), kVector));

    const Slide& along = c_.slides[0];
    KernelGraph along_rows = unmerged(Pattern::Depthwise, axis_bit(along.position));
    make_dense(along_rows, axis_bit(along.pixel));
    along_rows.kernel.may_decline = c_.sums_positions;
    // Rows that leave most of a vector empty for many taps cost more than turning the tensors.
    constexpr int kManyTaps = 10;
    const Condition is_short =
        Condition(graph_).at_least(size(c_.groups), kVector).below(extent(along.position), kVector);
    when = when.unless(is_short.at_least(size(c_.taps()), kManyTaps))
               .unless(is_short.below(extent(along.position), kVector / 2 + 1));
    add(std::move(along_rows),
        when.is(along.stride, 1).is(along.spread, 1).is(c_.slides[1].spread, 1));
  }

  Graph& graph_;
  const StepAxes& axes_;
  const Convolution& c_;
  const Condition regular_;
  std::vector<KernelGraph> forms_;
};

/// With one row or one column nothing is reused, so packing would only add to the reading.
void add_vector_routes(std::vector<KernelGraph>& forms, Graph& graph, const StepAxes& axes,
                       const Contraction& c) {
  const Condition always(graph);
  const Condition one_row = always.is(graph.extent(c.m), 1);
  const Condition one_column = always.is(graph.extent(c.n), 1);
  const Condition either = always.with(graph.map(P::Or, {one_row.id(), one_column.id()}));
  for (const auto& [inner, when] : {std::pair(c.k, either), {c.n, one_row}, {c.m, one_column}}) {
    std::vector<Loop> loops;
    for (const AxisSet group : {inner, c.k, c.n, c.m, axes.all()})
      axes.append_missing(loops, {}, group);
    KernelGraph form = axes.build(loops);
    finish_form(form, inner == c.k ? Pattern::RowReduce : Pattern::ColumnReduce,
                axes.slot_covering(inner | c.k));
    form.kernel.when = when.id();
    form.only_f32 = true;
    forms.push_back(std::move(form));
  }
}

/// The extent that the op gives the loop's one axis, if it is short enough to unroll, or else 0.
int unrolled_extent(const Definition& definition, const Loop& loop) {
  constexpr int kMostUnrolled = 4;
  const NodeId extent = definition.variant.axes[std::countr_zero(loop.axes)].extent;
  if (!std::has_single_bit(loop.axes) || extent == kNone) return 0;
  const Node size = definition.graph[extent];
  const bool is_short = size.is<ir::Constant>() && size.as<ir::Constant>().number <= kMostUnrolled;
  return is_short ? static_cast<int>(size.as<ir::Constant>().number) : 0;
}

/// For a few rows times weights that lie along the sum.
void add_dot_routes(std::vector<KernelGraph>& forms, Definition& definition, const StepAxes& axes,
                    const Contraction& found) {
  constexpr int kMostRows = 8;
  // Each lane adds its share of the terms one by one.
  constexpr int kMostTerms = 1 << 15;
  Graph& graph = definition.graph;
  const Order of_result = axes.order_of(axes.writes()[0], false, true);
  const Contraction c = contains(found.n, of_result[0]) ? found : found.swapped();
  const auto is_unfit = [&](const Node& node) {
    return node.is<ir::Gather>() ||
           (node.is<ir::Load>() &&
            definition.variant.slots[node.as<ir::Load>().slot].role == Role::Temporary);
  };
  if (c.batch != 0 || !graph[c.a].is<ir::Load>() || graph.any_of(c.b, is_unfit)) return;

  std::vector<Loop> loops;
  axes.append_missing(loops, axes.order_of(axes.slot_covering(c.n | c.k), false, true), c.k);
  const auto unrolled = std::find_if(loops.begin() + 1, loops.end(), [&](const Loop& loop) {
    return unrolled_extent(definition, loop) != 0;
  });
  if (unrolled != loops.end()) unrolled->fixed = unrolled_extent(definition, *unrolled);
  for (const AxisSet group : {c.n, c.m, axes.all()}) axes.append_missing(loops, {}, group);

  const Condition base = Condition(graph)
                             .at_least(graph.extent(c.n), kMostRows + 1)
                             .at_least(graph.extent(loops[0].axes), kVector)
                             .below(graph.extent(c.k), kMostTerms + 1);
  const NodeId rows = graph.extent(c.m);
  for (const bool has_one_row : {true, false}) {
    KernelGraph form = axes.build(loops);
    finish_form(form, Pattern::Dots, axes.slot_covering(c.n | c.k));
    form.narrow = has_one_row;
    form.only_f32 = form.kernel.is_optional = true;
    form.kernel.when =
        (has_one_row ? base.is(rows, 1) : base.at_least(rows, 2).below(rows, kMostRows + 1)).id();
    forms.push_back(std::move(form));
  }
}

/// Matrices that fill no tile. Lanes take those of a batch.
void add_small_matrix_route(std::vector<KernelGraph>& forms, Graph& graph, const StepAxes& axes,
                            const Contraction& c) {
  constexpr int kMostProducts = 128;
  std::vector<Loop> loops;
  for (const AxisSet group : {c.batch, c.k, c.n, c.m, axes.all()})
    axes.append_missing(loops, {}, group);
  KernelGraph form = axes.build(loops);
  finish_form(form, Pattern::Window, axes.writes()[0]);
  form.kernel.when = Condition(graph)
                         .below(graph.extent(c.m | c.n | c.k), kMostProducts + 1)
                         .at_least(graph.extent(c.batch), kVector)
                         .id();
  form.only_f32 = true;
  forms.push_back(std::move(form));
}

}  // namespace

AxisSet taps_of(const Graph& graph, const Node& gather) {
  AxisSet taps = 0;
  for (const auto& [axis, index] : indices_of(gather)) taps |= graph[graph[index].args[1]].axes;
  return taps;
}

bool adds_a_temporary(const StepAxes& axes) {
  const std::vector<Slot>& slots = axes.definition().variant.slots;
  return std::any_of(axes.nodes().begin(), axes.nodes().end(), [&](NodeId id) {
    const Node node = axes.graph()[id];
    return node.is<ir::Load>() && slots[node.as<ir::Load>().slot].role == Role::Temporary &&
           node.axes == slots[axes.writes()[0]].axes();
  });
}

std::vector<KernelGraph> contraction_forms(Definition& definition, const StepAxes& axes,
                                           const Contraction& contraction, bool with_routes) {
  const Graph& graph = definition.graph;
  with_routes &= !adds_a_temporary(axes);
  std::vector<KernelGraph> forms{tiled_form(axes, contraction, false)};
  if (is_window_gather(graph, contraction.a)) {
    const std::optional<Convolution> convolution = match_convolution(graph, contraction);
    if (!convolution || !with_routes) return forms;
    const std::vector<KernelGraph> routes = Routes(definition, axes, *convolution).find();
    forms.insert(forms.end(), routes.begin(), routes.end());
    if (convolution->images != 0) forms[0].pieces = std::countr_zero(convolution->images);
    return forms;
  }
  const bool swaps = graph[contraction.b].is<ir::Load>();
  if (swaps) forms.push_back(tiled_form(axes, contraction.swapped(), false));
  if (with_routes) forms.push_back(tiled_form(axes, contraction, true));
  if (with_routes && swaps) forms.push_back(tiled_form(axes, contraction.swapped(), true));
  if (with_routes) add_dot_routes(forms, definition, axes, contraction);
  const auto is_tensor = [&](AxisSet own) { return !definition.outgrows(own | contraction.batch); };
  if (with_routes && contraction.batch != 0 && is_tensor(contraction.m | contraction.n) &&
      is_tensor(contraction.m | contraction.k) && is_tensor(contraction.n | contraction.k))
    add_small_matrix_route(forms, definition.graph, axes, contraction);
  if (with_routes && swaps) add_vector_routes(forms, definition.graph, axes, contraction);
  return forms;
}

}  // namespace halograd::internal
