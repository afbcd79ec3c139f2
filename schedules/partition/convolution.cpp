#include "schedules/partition/convolution.h"

#include <bit>
#include <set>

namespace halograd::internal {
namespace {

using P = Primitive;

/// The axis whose position the node is, or kNone.
int coordinate_of(const Node& node) {
  const bool is_one = node.is<ir::Coordinate>() && std::has_single_bit(node.axes);
  return is_one ? std::countr_zero(node.axes) : kNone;
}

/// Collects the pairs (axis, step) of a conjunction of `axis % step == 0`. Fails on anything else.
bool collect_grid(const Graph& graph, NodeId id, std::set<std::pair<int, NodeId>>& grid) {
  const Node node = graph[id];
  if (is_constant(node, 1)) return true;
  if (is_map(node, P::And)) {
    return collect_grid(graph, node.args[0], grid) && collect_grid(graph, node.args[1], grid);
  }
  if (!is_map(node, P::Equal) || !is_nothing(graph[node.args[1]])) return false;
  const Node remainder = graph[node.args[0]];
  if (!is_map(remainder, P::Mod)) return false;
  grid.emplace(coordinate_of(graph[remainder.args[0]]), remainder.args[1]);
  return true;
}

/// Looks through `select(u % s == 0, image.at(u / s), 0)`, if the windows read that.
void match_spreading(const Graph& graph, Convolution& found) {
  const Node choice = graph[found.image];
  std::set<std::pair<int, NodeId>> grid;
  if (!is_map(choice, P::Select) || !is_nothing(graph[choice.args[2]]) ||
      !collect_grid(graph, choice.args[0], grid)) {
    return;
  }
  const Node gather = graph[choice.args[1]];
  if (!gather.is<ir::Gather>() || std::popcount(gather.over) != 2) return;
  std::array<Slide, 2> slides = found.slides;
  for (const auto& [pixel, index] : indices_of(gather)) {
    const Node quotient = graph[index];
    if (!is_map(quotient, P::Div) || !graph[quotient.args[1]].uniform) return;
    for (Slide& slide : slides) {
      if (slide.read != coordinate_of(graph[quotient.args[0]])) continue;
      slide.pixel = pixel;
      slide.spread = quotient.args[1];
    }
  }
  const AxisSet reads = axis_bit(slides[0].read) | axis_bit(slides[1].read);
  const std::set<std::pair<int, NodeId>> steps{{slides[0].read, slides[0].spread},
                                               {slides[1].read, slides[1].spread}};
  const AxisSet image_axes = graph[gather.args[0]].axes;
  if (grid != steps || (image_axes & reads) != 0 || !is_subset(gather.over, image_axes)) return;
  found.slides = slides;
  found.image = gather.args[0];
}

}  // namespace

std::optional<Convolution> match_convolution(const Graph& graph, const Contraction& contraction) {
  const Node gather = graph[contraction.a];
  if (!is_window_gather(graph, contraction.a) || std::popcount(gather.over) != 2 ||
      !is_nothing(graph[gather_fill(gather)])) {
    return {};
  }
  Convolution found{.contraction = contraction, .image = gather.args[0]};
  size_t next = found.slides.size();
  for (const auto& [read, index] : indices_of(gather)) {
    const std::vector<NodeId> window = graph[index].args;
    const int position = coordinate_of(graph[window[0]]);
    const int tap = coordinate_of(graph[window[1]]);
    const bool is_regular =
        graph[window[2]].uniform && graph[window[3]].uniform && graph[window[4]].uniform;
    if (position == kNone || tap == kNone || !is_regular) return {};
    found.slides.at(--next) = {read, position, tap, window[2], window[3], window[4], read};
  }
  match_spreading(graph, found);

  const AxisSet sliding = found.positions() | found.taps();
  found.sums_positions = is_subset(found.positions(), contraction.k);
  const AxisSet with_taps = found.sums_positions ? contraction.m : contraction.k;
  const AxisSet with_positions = found.sums_positions ? contraction.k : contraction.m;
  if (std::popcount(sliding) != 4 || (graph[gather.args[0]].axes & sliding) != 0 ||
      !is_subset(found.taps(), with_taps) || !is_subset(found.positions(), with_positions)) {
    return {};
  }
  found.channels = with_taps & ~sliding;
  found.images = with_positions & ~sliding;
  found.features = contraction.n;
  found.groups = contraction.batch;
  return found;
}

Convolution convolution_of(const KernelGraph& kernel) {
  const NodeId sum = kernel.nodes_of<ir::Reduce>().at(0);
  const std::optional<Contraction> contraction = match_contraction(kernel.graph, sum);
  std::optional<Convolution> found;
  if (contraction) found = match_convolution(kernel.graph, *contraction);
  if (!found) throw DefinitionError("its kernel is no convolution");
  // A kernel's loops count from the inside.
  std::swap(found->slides[0], found->slides[1]);
  return *found;
}

}  // namespace halograd::internal
