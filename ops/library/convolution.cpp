// 1-D and 2-D convolution, direct or transposed. Both gradients are convolutions too, and are
// stated so to get its schedule.
#include "windows.h"

using namespace halograd::dsl;

namespace {

/// Declares the attributes from `stride` to `groups`. The axes are those of the direct convolution,
/// from an image to its features. A transposed one goes the other way.
class Convolution {
 public:
  explicit Convolution(Op& op)
      : op_(op),
        stride_(per_dimension("stride", 1).examples({{1}, {1}, {2}, {1, 3}})),
        padding_(per_dimension("padding", 0).examples({{0}, {1}, {2, 1}})),
        dilation_(per_dimension("dilation", 1).examples({{1}, {1}, {2, 1}, {2}})),
        transposed_(op.variant("transposed", false)),
        output_padding_(per_dimension("output_padding", 0).examples({{0}, {0}, {1}})),
        groups_(op.integer("groups", 1).examples({1, 1, 2, 3, 8})),
        n_(op.axis("N")),
        g_(op.axis("groups", groups_)),
        ci_(op.axis("Cin")),
        co_(op.axis("Cout")),
        rows_(slide(0, op.axes("H", 0, 1).limited())),
        columns_(slide(1, op.axis("W"))) {
    op.require(groups_ > 0, "groups", "must be positive, not {}", {groups_});
    op.require(size({rows_.tap, columns_.tap}) > 0, "weight", "has an empty kernel");
    const Scalar pixels = transposed_ ? size(positions()) : size({rows_.pixel, columns_.pixel});
    op.require(pixels > 0 || size({n_, transposed_ ? co_ : ci_}) == 0, "input", "has no pixels");
    for (const auto& [name, list] :
         {std::pair("stride", stride_), {"padding", padding_}, {"dilation", dilation_}}) {
      op.require(list.length() <= 1 + rows_.pixel.rank(), name,
                 "has two numbers for one dimension");
    }
  }

  [[nodiscard]] Shape input() const { return transposed_ ? features() : image(); }
  [[nodiscard]] Shape output() const { return transposed_ ? image() : features(); }
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  [[nodiscard]] Shape filter() const { return {g_ * co_, ci_, rows_.tap, columns_.tap}; }
  [[nodiscard]] Shape bias() const { return {g_ * (transposed_ ? ci_ : co_)}; }

  [[nodiscard]] Tensor forward(const Tensor& x, const Tensor& weight) const {
    return transposed_ ? to_image(x, weight) : to_features(x, weight);
  }
  [[nodiscard]] Tensor input_gradient(const Tensor& weight, const Tensor& g) const {
    return transposed_ ? to_features(g, weight) : to_image(g, weight);
  }
  [[nodiscard]] Tensor weight_gradient(const Tensor& x, const Tensor& g) const {
    return sum(transposed_ ? patches(g) * x : patches(x) * g,
               {n_, rows_.position, columns_.position});
  }
  [[nodiscard]] Tensor bias_gradient(const Tensor& g) const {
    return transposed_ ? sum(g, {n_, rows_.pixel, columns_.pixel})
                       : sum(g, {n_, rows_.position, columns_.position});
  }

  [[nodiscard]] Operand call_forward(const Operand& x, const Operand& weight,
                                     const Operand& bias) const {
    return call("convolution", {x, weight, bias, stride_, padding_, dilation_, transposed_,
                                output_padding_, groups_});
  }

  /// Gradient number `which` of convolution_backward, alone.
  [[nodiscard]] Operand call_backward(const Operand& g, const Operand& x, const Operand& weight,
                                      int which) const {
    return call(
        "convolution_backward",
        {g, x, weight, Operand::list({}), stride_, padding_, dilation_, transposed_,
         output_padding_, groups_, Operand::list({which == 0, which == 1, which == 2})})[which];
  }

 private:
  Integers per_dimension(const std::string& name, int fallback) {
    const Integers list = op_.integers(name, {fallback});
    op_.require(list.length() > 0, name, "takes one or two numbers, not 0");
    op_.supports(list.length() <= 2, name, "takes one or two numbers, not {}", {list.length()});
    return {list.parameter(), true};
  }

  /// `given` is the input's axis. One that is absent acts as a single row with no padding.
  Sliding slide(int dim, const Axis& given) {
    const Axis computed = op_.resized(given, 0);
    const auto entry = [&](const Integers& list, int absent) {
      return dim == 1 ? list[1] : select(given.rank() == 1, list[0], absent);
    };
    const Sliding along{transposed_ ? computed : given,
                        op_.axes_like(dim == 0 ? "KH" : "KW", given),
                        transposed_ ? given : computed,
                        entry(stride_, 1),
                        entry(padding_, 0),
                        entry(dilation_, 1)};
    if (transposed_) {
      along.cover(op_, entry(output_padding_, 0));
    } else {
      along.count(op_, "input");
    }
    return along;
  }

  [[nodiscard]] Axes positions() const { return {rows_.position, columns_.position}; }
  [[nodiscard]] Shape image() const { return {n_, g_ * ci_, rows_.pixel, columns_.pixel}; }
  [[nodiscard]] Shape features() const { return {n_, g_ * co_, rows_.position, columns_.position}; }

  [[nodiscard]] Tensor patches(const Tensor& image) const {
    return image.at({rows_.index(), columns_.index()}, 0);
  }

  [[nodiscard]] Tensor to_features(const Tensor& image, const Tensor& weight) const {
    return sum(patches(image) * weight, {ci_, rows_.tap, columns_.tap});
  }

  /// Spreads the features out by the stride, and slides the mirrored filter over them.
  [[nodiscard]] Tensor to_image(const Tensor& features, const Tensor& weight) const {
    Tensor on_grid = true;
    std::vector<Index> sources;
    std::vector<Index> mirrored;
    for (const Sliding& along : {rows_, columns_}) {
      const Axis spread = op_.axis(sources.empty() ? "U" : "V",
                                   maximum((along.position.size() - 1) * along.stride + 1, 0));
      on_grid = on_grid && spread.index() % along.stride == 0;
      sources.push_back({along.position, spread.index() / along.stride});
      mirrored.push_back(
          {spread, window(along.pixel, along.tap, 1, -along.padding, -along.dilation)});
    }
    // The zeros between and around the features are no terms, whatever the tap.
    const Tensor terms = select(on_grid, features.at(sources), 0).at(mirrored, 0) * weight;
    return sum(select(on_grid.at(mirrored, false), terms, 0), {co_, rows_.tap, columns_.tap});
  }

  Op& op_;
  Integers stride_, padding_, dilation_;
  bool transposed_;
  Integers output_padding_;
  Attribute groups_;
  Axis n_, g_, ci_, co_;
  Sliding rows_, columns_;
};

}  // namespace

HG_OP(convolution) {
  op.aten_strides(Strides::Convolution);
  op.takes(Also::Integers);
  Input x = op.input("input", {});
  Input weight = op.input("weight", {});
  Input bias = op.input("bias", {}).or_else(0);
  const Convolution convolution(op);
  x.set_shape(convolution.input());
  weight.set_shape(convolution.filter());
  bias.set_shape(convolution.bias());
  const Tensor g = op.cotangent(
      op.output("out", convolution.output(), convolution.forward(x, weight) + bias).layout_like(x));

  // The derived ones would go through the zeros between the pixels.
  if (convolution.is_transposed()) {
    op.gradient(x, convolution.input_gradient(weight, g));
    op.gradient(weight, convolution.weight_gradient(x, g));
  }
  op.composite_gradient(x, convolution.call_backward(g, x, weight, 0));
  op.composite_gradient(weight, convolution.call_backward(g, x, weight, 1));
}

HG_OP(convolution_backward) {
  op.aten_strides(Strides::Image);
  Input g = op.input("grad_output", {});
  Input x = op.input("input", {});
  Input weight = op.input("weight", {});
  op.integers("bias_sizes", {});
  const Convolution convolution(op);
  g.set_shape(convolution.output());
  x.set_shape(convolution.input());
  weight.set_shape(convolution.filter());
  const Integers mask = op.output_mask("output_mask", 3);

  const Tensor for_x = op.cotangent(
      op.output("grad_input", convolution.input(), convolution.input_gradient(weight, g))
          .only_if(mask[0]));
  const Tensor for_weight =
      op.cotangent(op.output("grad_weight", convolution.filter(), convolution.weight_gradient(x, g))
                       .only_if(mask[1]));
  const Tensor for_bias = op.cotangent(
      op.output("grad_bias", convolution.bias(), convolution.bias_gradient(g)).only_if(mask[2]));

  // An operand that only a masked output needs may be passed for its shape alone.
  op.gradient(g, select(mask[0], convolution.forward(for_x, weight), 0) +
                     select(mask[1], convolution.forward(x, for_weight), 0) + for_bias);
  op.gradient(x, convolution.input_gradient(for_weight, g));
  op.gradient(weight, convolution.weight_gradient(for_x, g));
  op.composite_gradient(g, call("add", {convolution.call_forward(for_x, weight, for_bias),
                                        convolution.call_forward(x, for_weight, std::nullopt)}));
  op.composite_gradient(x, convolution.call_backward(g, x, for_weight, 0));
  op.composite_gradient(weight, convolution.call_backward(g, for_x, weight, 1));
}
