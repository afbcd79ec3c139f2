// Padding with a mirror image, or with the pixels at the edge.
#include "images.h"

using namespace halograd::dsl;

namespace {

enum class Edge : unsigned char { Reflection, Replication };

struct EdgePadding {
  EdgePadding(Op& op, int dims)
      : batch(op.axes("B", 1, 2)),
        pixels(image_axes(op, dims, "")),
        positions(image_axes(op, dims, "O")) {
    op.aten_strides(dims == 1 ? Strides::RowMajor : Strides::Image);
  }

  /// Declares `padding`, which begins with the last dimension.
  [[nodiscard]] Integers declare(Op& op, Edge edge) {
    const int dims = static_cast<int>(pixels.size());
    std::vector<std::vector<double>> examples{
        {1, 2, 0, 1, 1, 0}, {0, 0, 0, 0, 0, 0}, {-1, 1, 2, 0, 0, 1}};
    for (std::vector<double>& example : examples) example.resize(2 * pixels.size());
    const Integers padding = op.integers("padding").examples(examples);
    op.require(padding.length() == 2 * dims, "padding", "takes {} numbers, not {}",
               {2 * dims, padding.length()});
    op.require(batch.size(-1) * size(pixels) > 0, "self", "may be empty along its batch only");
    for (int dim = 0; dim < dims; ++dim) {
      const Scalar before = padding[2 * (dims - 1 - dim)],
                   after = padding[2 * (dims - 1 - dim) + 1];
      const Scalar last = pixels[dim].size() - 1;
      op.require(last + before + after >= 0, "padding", "leaves nothing of {} pixels", {last + 1});
      op.require(edge != Edge::Reflection || maximum(before, after) <= last, "padding",
                 "must be less than the extent {}", {last + 1});
      positions[dim].set_size(last + 1 + before + after);
      const Tensor at = positions[dim].index() - before;
      sources.push_back({pixels[dim], edge == Edge::Reflection
                                          ? minimum(maximum(at, -at), 2 * last - at)
                                          : minimum(maximum(at, 0), last)});
    }
    return padding;
  }

  /// Outer sides go first, as whole vectors.
  [[nodiscard]] Tensor spread(Tensor g) const {
    for (size_t dim = 0; dim < pixels.size(); ++dim)
      g = scatter_sum(g, {sources[dim]}, {positions[dim]});
    return g;
  }

  Axis batch;
  Axes pixels, positions;
  std::vector<Index> sources;
};

std::string name_of(Edge edge, int dims) {
  return (edge == Edge::Reflection ? "reflection_pad" : "replication_pad") + std::to_string(dims) +
         "d";
}

void define_forward(Op& op, Edge edge, int dims) {
  op.takes(Also::Integers);
  EdgePadding axes(op, dims);
  const Input x = op.input("self", behind({axes.batch}, axes.pixels));
  const Integers padding = axes.declare(op, edge);
  const Tensor g =
      op.cotangent(op.output("out", behind({axes.batch}, axes.positions), x.at(axes.sources)));
  op.gradient(x, axes.spread(g));
  op.composite_gradient(x, call(name_of(edge, dims) + "_backward", {g, x, padding}));
}

void define_backward(Op& op, Edge edge, int dims) {
  EdgePadding axes(op, dims);
  const Input g = op.input("grad_output", behind({axes.batch}, axes.positions));
  op.input("self", behind({axes.batch}, axes.pixels));
  const Integers padding = axes.declare(op, edge);
  const Tensor for_x =
      op.cotangent(op.output("grad_input", behind({axes.batch}, axes.pixels), axes.spread(g)));
  op.gradient(g, for_x.at(axes.sources));
  op.composite_gradient(g, call(name_of(edge, dims), {for_x, padding}));
}

}  // namespace

HG_OP(reflection_pad1d) { define_forward(op, Edge::Reflection, 1); }
HG_OP(reflection_pad1d_backward) { define_backward(op, Edge::Reflection, 1); }
HG_OP(reflection_pad2d) { define_forward(op, Edge::Reflection, 2); }
HG_OP(reflection_pad2d_backward) { define_backward(op, Edge::Reflection, 2); }
HG_OP(reflection_pad3d) { define_forward(op, Edge::Reflection, 3); }
HG_OP(reflection_pad3d_backward) { define_backward(op, Edge::Reflection, 3); }
HG_OP(replication_pad1d) { define_forward(op, Edge::Replication, 1); }
HG_OP(replication_pad1d_backward) { define_backward(op, Edge::Replication, 1); }
HG_OP(replication_pad2d) { define_forward(op, Edge::Replication, 2); }
HG_OP(replication_pad2d_backward) { define_backward(op, Edge::Replication, 2); }
HG_OP(replication_pad3d) { define_forward(op, Edge::Replication, 3); }
HG_OP(replication_pad3d_backward) { define_backward(op, Edge::Replication, 3); }
