// Recognises the contractions that are convolutions over two axes, in an op's graph or a kernel's.
#pragma once

#include <array>
#include <optional>

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// The windows along one axis. Tap t at position p reads p * stride - padding + t * dilation.
struct Slide {
  int read;  ///< The axis that this index goes along.
  int position;
  int tap;
  NodeId stride, padding, dilation;
  /// The image's own axis. It differs from `read` if the image is spread out, as in a transposed
  /// convolution: its pixels then lie `spread` apart, with zeros between them.
  int pixel;
  NodeId spread = kNone;
};

struct Convolution {
  Contraction contraction;      ///< `a` has the windows.
  NodeId image;                 ///< What they read, before it is spread out.
  std::array<Slide, 2> slides;  ///< Along a row, and then down the rows.
  AxisSet channels;             ///< Of the image.
  AxisSet features;             ///< Of `b` alone.
  AxisSet groups;
  AxisSet images;
  bool sums_positions;  ///< As a filter's gradient does. Otherwise it sums taps and channels.

  [[nodiscard]] AxisSet positions() const {
    return axis_bit(slides[0].position) | axis_bit(slides[1].position);
  }
  [[nodiscard]] AxisSet taps() const { return axis_bit(slides[0].tap) | axis_bit(slides[1].tap); }
};

/// In an op's graph, where later axes lie further inside.
std::optional<Convolution> match_convolution(const Graph& graph, const Contraction& contraction);

/// The convolution of a route's kernel.
Convolution convolution_of(const KernelGraph& kernel);

}  // namespace halograd::internal
