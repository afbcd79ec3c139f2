// The signature that pooling ops share.
#pragma once

#include "windows.h"

namespace halograd::dsl {

struct PoolAxes {
  PoolAxes(Op& op, int dims)
      : n(op.axes("N", 0, 1)),
        c(op.axis("C")),
        pixels(image_axes(op, dims, "")),
        positions(image_axes(op, dims, "O")),
        taps(image_axes(op, dims, "K")) {}

  [[nodiscard]] Shape image() const { return behind({n, c}, pixels); }
  [[nodiscard]] Shape result() const { return behind({n, c}, positions); }
  /// Of an op with so many dimensions, such as "avg_pool" and "_backward".
  [[nodiscard]] std::string name(const std::string& start, const std::string& end = "") const {
    return start + std::to_string(pixels.size()) + "d" + end;
  }

  Axis n, c;
  Axes pixels, positions, taps;
};

/// Declares the attributes from `kernel_size` to `ceil_mode`.
struct Pool {
  using Default = std::initializer_list<int>;

  Pool(Op& op, const PoolAxes& axes, bool dilated)
      : dims(static_cast<int>(axes.pixels.size())),
        kernel_size(declare(op, "kernel_size", std::nullopt, {{2}, {3}, uneven(3, 2), {1}})),
        stride(declare(op, "stride", Default{}, {{}, {1}, {2}, uneven(3, 2)})),
        padding(declare(op, "padding", Default{0}, {{0}, {1}, uneven(1, 0)})),
        dilation(dilated
                     ? std::optional(declare(op, "dilation", Default{1}, {{1}, {1}, uneven(1, 2)}))
                     : std::nullopt),
        ceil_mode(op.flag("ceil_mode", false)) {
    for (int dim = 0; dim < dims; ++dim) slides.push_back(slide(op, dim, axes));
    op.require(axes.c.size() * size(axes.pixels) > 0, "self", "may be empty along its batch only");
  }

  [[nodiscard]] Tensor patches(const Tensor& x, const Scalar& fill) const {
    std::vector<Index> covered;
    covered.reserve(slides.size());
    for (const Sliding& along : slides) covered.push_back(along.index());
    return x.at(covered, fill);
  }

  /// `before`, these attributes, and `after`, as the arguments of a call().
  [[nodiscard]] std::vector<Operand> around(std::vector<Operand> before,
                                            const std::vector<Operand>& after = {}) const {
    before.insert(before.end(), {kernel_size, stride, padding});
    if (dilation) before.emplace_back(*dilation);
    before.emplace_back(ceil_mode);
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  int dims;
  Integers kernel_size, stride, padding;
  std::optional<Integers> dilation;
  Attribute ceil_mode;
  std::vector<Sliding> slides;

 private:
  [[nodiscard]] std::vector<double> uneven(double first, double others) const {
    std::vector<double> list(dims, others);
    list[0] = first;
    return list;
  }

  /// ATen's int[2] or int[3]: a number for each dimension, or one for all.
  Integers declare(Op& op, const std::string& name, std::optional<Default> fallback,
                   const std::vector<std::vector<double>>& examples) const {
    if (dims == 2) return (!fallback ? op.pair(name) : op.pair(name, *fallback)).examples(examples);
    Integers list = !fallback ? op.integers(name) : op.integers(name, *fallback);
    op.require(list.length() == 1 || list.length() == 3 || (list.length() == 0 && name == "stride"),
               name, "takes one or three numbers, not {}", {list.length()});
    return list.examples(examples);
  }

  [[nodiscard]] Scalar entry(const Integers& list, int dim) const {
    return dims == 2 ? list[dim] : select(list.length() == 1, list[0], list[dim]);
  }

  Sliding slide(Op& op, int dim, const PoolAxes& axes) const {
    const Scalar taps = entry(kernel_size, dim), margin = entry(padding, dim);
    op.require(taps > 0, "kernel_size", "must be positive, not {}", {taps});
    op.require(margin <= taps / 2, "padding", "is {}, more than half the kernel", {margin});
    axes.taps[dim].set_size(taps);
    const Sliding sliding{axes.pixels[dim],
                          axes.taps[dim],
                          axes.positions[dim],
                          select(stride.length() == 0, taps, entry(stride, dim)),
                          margin,
                          dilation ? entry(*dilation, dim) : 1};
    sliding.count(op, "self", ceil_mode);
    return sliding;
  }
};

}  // namespace halograd::dsl
