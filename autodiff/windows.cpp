// The transposes of reads through windows. Each position gathers, so nothing is scattered.
#include <algorithm>

#include "autodiff/autodiff.h"
#include "ops/ir/masks.h"
#include "ops/ir/matchers.h"

namespace halograd::internal {
namespace {

using P = Primitive;

class Windows {
 public:
  explicit Windows(Definition& definition) : definition_(definition), graph_(definition.graph) {}

  NodeId transpose(const std::map<int, NodeId>& indices, NodeId g) {
    // Wherever a window covers a position, its index is that position.
    g = graph_.substitute(g, [&](NodeId id) {
      for (const auto& [axis, index] : indices) {
        if (index == id) return graph_.coordinate(axis);
      }
      return graph_[id].is<ir::Map>() ? kNone : id;
    });
    AxisSet positions = 0;
    AxisSet taps = 0;
    bool unit_strides = true;
    for (const auto& [axis, index] : indices) {
      const std::vector<NodeId> window = graph_[index].args;
      positions |= graph_[window[0]].axes;
      taps |= graph_[window[1]].axes;
      unit_strides &= is_constant(graph_[window[2]], 1);
    }
    if (const NodeId mirrored = as_convolution(indices, g, positions, taps); mirrored != kNone)
      return mirrored;
    if (!unit_strides) return covering_windows(indices, g);
    std::map<int, NodeId> inverse;
    for (const auto& [axis, index] : indices)
      inverse[members(graph_[graph_[index].args[0]].axes)[0]] = mirrored_window(axis, index);
    return graph_.sum(graph_.gather(g, inverse, graph_.zero()), taps);
  }

 private:
  /// The position, times the stride, at which a tap reads `axis`.
  NodeId mirrored_window(int axis, NodeId index) {
    const std::vector<NodeId> window = graph_[index].args;
    return op(P::Window, graph_.coordinate(axis), window[1], integer(1), op(P::Neg, window[3]),
              op(P::Neg, window[4]));
  }

  /// If `g` is features times a filter, the features are spread out by the stride, and the mirrored
  /// filter slides over them. Else kNone.
  NodeId as_convolution(const std::map<int, NodeId>& indices, NodeId g, AxisSet positions,
                        AxisSet taps) {
    const std::optional<Contraction> product = match_contraction(graph_, g);
    if (!product) return kNone;
    NodeId features = product->a;
    NodeId filter = product->b;
    if (masked_product(graph_, g) != kNone) {
      const MaskedSum parts = split_masked_sum(graph_, g);
      features = parts.a;
      filter = parts.b;
    }
    if ((graph_[features].axes & positions) == 0) std::swap(features, filter);
    if (!is_subset(positions, graph_[features].axes) || (graph_[features].axes & taps) != 0 ||
        !is_subset(taps, graph_[filter].axes) || (graph_[filter].axes & positions) != 0 ||
        is_window_gather(graph_, features)) {
      return kNone;
    }
    NodeId on_grid = graph_.constant(1, ValueType::Boolean);
    std::map<int, NodeId> sources, mirrored;
    for (const auto& [axis, index] : indices) {
      const std::vector<NodeId> window = graph_[index].args;
      const int position = members(graph_[window[0]].axes)[0];
      const NodeId last =
          op(P::Mul, op(P::Sub, graph_.extent(axis_bit(position)), integer(1)), window[2]);
      const int spread =
          definition_.add_axis({.name = definition_.variant.axes[position].name + "_spread",
                                .extent = op(P::Max, op(P::Add, last, integer(1)), integer(0))});
      const NodeId place = graph_.coordinate(spread);
      on_grid = op(P::And, on_grid, op(P::Equal, op(P::Mod, place, window[2]), integer(0)));
      sources[position] = op(P::Div, place, window[2]);
      mirrored[spread] = mirrored_window(axis, index);
    }
    // The zeros between and around the features are no terms, whatever the tap.
    const NodeId zero = graph_.constant(0);
    const NodeId image = op(P::Select, on_grid, graph_.gather(features, sources), zero);
    const NodeId counts = graph_.gather(on_grid, mirrored, graph_.constant(0, ValueType::Boolean));
    const NodeId terms = op(P::Mul, graph_.gather(image, mirrored, zero), filter);
    return graph_.sum(op(P::Select, counts, terms, zero), product->k | taps);
  }

  /// Each input position gathers from the windows that cover it, so nothing is scattered.
  NodeId covering_windows(const std::map<int, NodeId>& indices, NodeId g) {
    std::map<int, NodeId> inverse;
    AxisSet covers = 0;
    for (const auto& [axis, index] : indices) {
      const std::vector<NodeId> window = graph_[index].args;
      const int position = members(graph_[window[0]].axes)[0];
      const int tap = members(graph_[window[1]].axes)[0];
      const NodeId stride = window[2];
      const NodeId dilation = window[4];
      const NodeId taps = graph_.extent(axis_bit(tap));
      const NodeId reach = op(P::Mul, op(P::Sub, taps, integer(1)), dilation);
      const int cover =
          definition_.add_axis({.name = definition_.variant.axes[tap].name + "_cover",
                                .extent = op(P::Add, op(P::Div, reach, stride), integer(1))});
      covers |= axis_bit(cover);

      const NodeId padded = op(P::Add, graph_.coordinate(axis), window[3]);
      const NodeId candidate = op(P::Sub, op(P::Div, padded, stride), graph_.coordinate(cover));
      const NodeId offset = op(P::Sub, padded, op(P::Mul, candidate, stride));
      const NodeId on_a_tap = op(P::And, op(P::LessEqual, offset, reach),
                                 op(P::Equal, op(P::Mod, offset, dilation), integer(0)));
      inverse[position] = op(P::Select, on_a_tap, candidate, integer(-1));
      if (contains(graph_[g].axes, tap)) inverse[tap] = op(P::Div, offset, dilation);
    }
    return graph_.sum(graph_.gather(g, inverse, graph_.zero()), covers);
  }

  NodeId integer(int value) { return graph_.constant(value, ValueType::Integer); }

  template <class... Args>
  NodeId op(Primitive primitive, Args... args) {
    return graph_.map(primitive, {args...});
  }

  Definition& definition_;
  Graph& graph_;
};

}  // namespace

NodeId transpose_windows(Definition& definition, const std::map<int, NodeId>& indices, NodeId g) {
  return Windows(definition).transpose(indices, g);
}

}  // namespace halograd::internal
