// The signature of gather and the scatters, whose index has a position for each of its elements.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// A tensor as lines along `dim`.
struct Lines {
  Lines(const Axis& run, const Attribute& dim) : all(run), along(run.pick(dim)), line(run.rest()) {}

  Axis all, along, line;
};

/// ATen's (self, dim, index).
struct Gathering {
  static constexpr int kMostDims = 8;

  explicit Gathering(Op& op, bool takes_integers = true)
      : s(op.axes("S")),
        x(op.input("self", {s})),
        dim(op.integer("dim")),
        self(s, dim),
        own(op.axes_like("I", s), dim),
        index(op.indices("index", {own.all}).may_be_int32().indexes(self.along.size())),
        targets{{self.line, line_in(op, self, "self")}, {self.along, index}} {
    if (takes_integers) op.takes(Also::IntegersAndBool);
    op.supports(s.rank() <= kMostDims, "self", "may have {} dimensions at most", {kMostDims});
  }

  /// The line of `other` at the coordinates of each line of the index, which may have fewer.
  [[nodiscard]] Tensor line_in(Op& op, const Lines& other, const std::string& name) const {
    const Tensor line = own.line.index();
    Tensor skipped = 0;
    Scalar own_stride = 1, stride = 1;
    for (int back = -1; back > -kMostDims; --back) {
      const Scalar extent = own.line.size(back), room = other.line.size(back);
      op.require(extent <= room || own.all.size() == 0, "index",
                 "has the extent {} where " + name + " has only {}", {extent, room});
      own_stride = own_stride * extent;
      if (back - 1 > -kMostDims) skipped = skipped + line / own_stride * ((room - extent) * stride);
      stride = stride * room;
    }
    return select(own.line.size() == other.line.size(), line, line + skipped);
  }

  Axis s;
  Input x;
  Attribute dim;
  Lines self, own;
  Input index;
  std::vector<Index> targets;
};

/// ATen's `src`, which may be larger than the index.
struct Source {
  Source(Op& op, const Gathering& in)
      : lines(op.axes_like("T", in.s), in.dim),
        src(op.input("src", {lines.all})),
        line(in.line_in(op, lines, "src")),
        terms(src.at({{lines.line, line}, {lines.along, in.own.along.index()}})) {
    op.require(in.own.along.size() <= lines.along.size() || in.own.all.size() == 0, "index",
               "has the extent {} where src has only {}",
               {in.own.along.size(), lines.along.size()});
    op.require(in.own.all.size() <= lines.all.size(), "src", "is smaller than index");
  }

  Lines lines;
  Input src;
  Tensor line;   ///< For each line of the index.
  Tensor terms;  ///< For each element of the index.
};

}  // namespace halograd::dsl
