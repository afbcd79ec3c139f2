// Ops that take a list of positions along one dimension.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

/// ATen's (self, dim, index).
struct Listed {
  explicit Listed(Op& op, bool counts_from_the_end = false)
      : s(op.axes("S")),
        list(op.axes("I", 0, 1)),
        x(op.input("self", {s})),
        along(s.pick(op.integer("dim"))),
        index(op.indices("index", {list}).may_be_int32().indexes(along.size())),
        // Unlike `list`, it is a dimension just when `along` is one.
        entries(op.resized(along, list.size())),
        position(counts_from_the_end ? op.wrapped(index, along.size()) : index) {
    op.takes(Also::IntegersAndBool);
    op.require(s.rank() > 0 || list.size() == 1, "index",
               "must have one element, as self has no dimensions, but has {}", {list.size()});
  }

  [[nodiscard]] Index positions() const { return {along, position.at({{list, entries.index()}})}; }

  Axis s, list;
  Input x;
  Axis along;
  Input index;
  Axis entries;
  Tensor position;
};

}  // namespace

HG_OP(index_select) {
  const Listed in(op);
  op.require(in.along.size() > 0 || in.list.size() == 0, "dim", "names an empty dimension");
  op.output("out", {in.s.with(in.entries)}, in.x.at({in.positions()}));
}

HG_OP(index_add) {
  const Listed in(op);
  const Tensor source = op.input("source", {in.s.with(in.entries)});
  const Scalar alpha = op.real("alpha", 1).truncates();
  const Tensor terms = select(op.is_bool(), alpha != 0, alpha) * source;
  op.output("out", in.x + scatter_sum(terms, {in.positions()}, {in.entries}));
}

HG_OP(index_copy) {
  const Listed in(op);
  const Tensor source = op.input("source", {in.s.with(in.entries)});
  op.output("out", scatter_over(in.x, source, {in.positions()}, {in.entries}));
}

HG_OP(index_fill) {
  const Listed in(op, true);
  const Tensor value = op.input("value", {}).converts();
  op.output("out", scatter_over(in.x, value, {in.positions()}, {in.entries}));
}
