// Reductions of a table's rows by bag. Each entry names a row and a bag.
#include "reductions.h"

using namespace halograd::dsl;

namespace {

struct Bags {
  explicit Bags(Op& op)
      : rows(op.axis("V")),
        features(op.axis("D")),
        entries(op.axis("I")),
        bags(op.axis("B")),
        weight(op.input("weight", {rows, features})),
        row(op.indices("indices", {entries}).may_be_int32().indexes(rows.size())),
        bag(op.indices("bags", {entries}).may_be_int32().indexes(bags.size())),
        picked(weight.at({{rows, row}})) {
    const Scalar count = op.integer("num_bags").examples({1, 3, 7, 40});
    op.require(count >= 0, "num_bags", "must not be negative, as {} is", {count});
    bags.set_size(count);
    is_padding = row == op.integer("padding_idx", -1).examples({-1, 0, 2});
  }

  /// How far from the end each bag's first entry is for which `holds`, or -1.
  [[nodiscard]] Tensor first(const Tensor& holds) const {
    return scatter_max(select(holds && !is_padding, from_the_end(), -1), {{bags, bag}}, {entries});
  }
  [[nodiscard]] Tensor from_the_end() const { return entries.size() - 1 - entries.index(); }

  Axis rows, features, entries, bags;
  Input weight, row, bag;
  Tensor picked, is_padding = false;
};

}  // namespace

HG_OP(bag_sums) {
  const Bags in(op);
  const Tensor factor = op.input("per_sample_weights", {in.entries}).or_else(1);
  op.output(
      "out", {in.bags, in.features},
      scatter_sum(select(in.is_padding, 0, in.picked * factor), {{in.bags, in.bag}}, {in.entries}));
}

// The first row with the largest value, or -1. As in ATen, NaN wins only as a bag's first entry.
HG_OP(bag_argmax) {
  const Bags in(op);
  const Tensor leads = in.first(true).at({{in.bags, in.bag}}) == in.from_the_end();
  const Tensor key =
      select(in.is_padding, -kInfinity,
             select(is_nan(in.picked), select(leads, kInfinity, -kInfinity), in.picked));
  const Tensor largest = scatter_max(key, {{in.bags, in.bag}}, {in.entries});
  const Tensor winner = in.first(key == largest.at({{in.bags, in.bag}}));
  op.output("out", {in.bags, in.features},
            in.row.at({{in.entries, in.entries.size() - 1 - winner}}, -1));
}
