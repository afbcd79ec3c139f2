// The signatures of upsampling and of its backward op.
#pragma once

#include "resizing.h"

namespace halograd::dsl {

/// For each side.
inline std::vector<Scalar> declare_scales(Op& op, const Resizing& axes) {
  std::vector<Scalar> scales;
  for (const char letter : std::string("dhw").substr(3 - axes.dims)) {
    const std::string name = axes.dims == 1 ? "scales" : std::string("scales_") + letter;
    scales.push_back(op.optional_real(name).examples({2, 0.5, 4, 0}));
  }
  return scales;
}

/// The distance between positions, in pixels.
inline Scalar spacing(const Scalar& scale, const Side& side) {
  return select(scale > 0, 1 / scale, to_real(side.pixel.size()) / side.position.size());
}

template <class Method>
Operand call_with(const Method& method, const std::string& name, std::vector<Operand> first) {
  for (const Scalar& attribute : method.attributes) first.emplace_back(attribute);
  return call(name, first);
}

/// `Method` declares the `attributes` after the sizes, and has resize() and its transpose spread().
template <class Method>
void define_upsampling(Op& op, const std::string& name, int dims) {
  op.aten_strides(Strides::Image);
  const Resizing axes(op, dims);
  const Input x = op.input("self", axes.image());
  op.require(axes.c.size() * size(axes.pixels) > 0, "self", "may be empty along its batch only");
  const Integers output_size = axes.declare_output_size(op, 1);
  const Method method(op, axes);
  const Tensor g = op.cotangent(op.output("out", axes.result(), method.resize(x)).layout_like(x));
  op.gradient(x, method.spread(g));
  std::vector<Scalar> input_size;
  for (const Dim& dim : axes.image()) input_size.push_back(dim.axes[0].size());
  op.composite_gradient(
      x, call_with(method, name + "_backward", {g, output_size, Operand::list(input_size)}));
}

template <class Method>
void define_upsampling_backward(Op& op, const std::string& name, int dims) {
  op.aten_strides(Strides::Image);
  const Resizing axes(op, dims);
  const Input g = op.input("grad_output", axes.result());
  const Integers output_size = axes.declare_output_size(op, 1);
  const Integers sizes =
      op.integers("input_size")
          .examples(axes.fitted(
              {{2, 3, 2, 4}, {1, 17, 5, 1}, {3, 1, 6, 19}, {0, 2, 3, 3}, {2, 67, 5, 7}}, 2));
  op.require(sizes.length() == 2 + dims, "input_size", "takes {} numbers, not {}",
             {2 + dims, sizes.length()});
  const Shape image = axes.image();
  for (int dim = 0; dim < 2 + dims; ++dim) {
    if (dim >= 2) op.require(sizes[dim] > 0, "input_size", "must have a positive height and width");
    image[dim].axes[0].set_size(sizes[dim]);
  }
  const Method method(op, axes);
  const Tensor for_x =
      op.cotangent(op.output("grad_input", image, method.spread(g)).layout_like(g));
  op.gradient(g, method.resize(for_x));
  op.composite_gradient(g, call_with(method, name, {for_x, output_size}));
}

}  // namespace halograd::dsl
