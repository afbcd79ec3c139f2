// The DSL's axes and shapes.
#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

Axis add_part(const Axis& run, int parameter, int max_rank) {
  if (recorded().axes[run.id()].picked != kNone) throw DefinitionError("a run is picked twice");
  const int part = current_definition().add_axis({.name = parameter_at(parameter).name,
                                                  .min_rank = 0,
                                                  .max_rank = max_rank,
                                                  .whole = run.id(),
                                                  .picked_by = parameter});
  recorded().axes[run.id()].picked = part;
  return Axis(part);
}

Axis split_run(const Axis& run, int parameter, int max_rank) {
  const int part = add_part(run, parameter, max_rank).id();
  graph().split_axis(run.id(), part);
  for (Slot& slot : recorded().slots) {
    for (Term& term : slot.shape) {
      if (term.axes == std::vector{run.id()}) term.axes.push_back(part);
    }
  }
  return Axis(part);
}

}  // namespace

std::vector<Term> terms_of(const Shape& shape) {
  std::vector<Term> terms;
  internal::AxisSet seen = 0;
  for (const Dim& dim : shape) {
    Term term;
    if (dim.as_ones) term.kind = Term::Kind::Ones;
    if (dim.axes.size() > 1) term.kind = dim.replaces ? Term::Kind::Replaced : Term::Kind::Product;
    if (dim.keep_dims) term.keep_dims = uniform_node(*dim.keep_dims, "keep_dims()");
    for (const Axis& axis : dim.axes) {
      for (const int id : axis.ids()) {
        if (internal::contains(seen, id)) {
          throw DefinitionError("a shape names the axis " + recorded().axes[id].name + " twice");
        }
        seen |= internal::axis_bit(id);
        term.axes.push_back(id);
      }
    }
    terms.push_back(std::move(term));
  }
  return terms;
}

std::vector<int> Axis::ids() const {
  const int picked = recorded().axes[id_].picked;
  return whole_ && picked != kNone ? std::vector{id_, picked} : std::vector{id_};
}

Scalar Axis::size() const { return dsl::size({*this}); }

Scalar Axis::size(int dim) const {
  internal::Node node = graph()[size().node()];
  node.operation = ir::DimensionExtent{dim};
  return Tensor::from_node(graph().intern(node));
}

Scalar Axis::rank() const {
  internal::Node node = graph()[size().node()];
  node.operation = ir::Rank{};
  return Tensor::from_node(graph().intern(node));
}

Tensor Axis::index() const {
  if (ids().size() != 1) throw DefinitionError("a split run has no index(); take that of a half");
  return Tensor::from_node(graph().coordinate(id_));
}

void Axis::set_size(const Scalar& extent) const {
  recorded().axes[id_].extent =
      graph().cast(uniform_node(extent, "an axis's size"), ValueType::Integer);
}

Axis Axis::limited() const {
  recorded().axes[id()].rank_is_limit = true;
  return *this;
}

void Axis::set_sizes(const Integers& extents) const {
  recorded().axes[id_].sized_by = extents.parameter();
}

Axis Axis::pick(const Attribute& dim) const { return split_run(*this, dim.parameter(), 1); }

Axis Axis::pick(const Integers& dims) const {
  return split_run(*this, dims.parameter(), Op::kAnyRank);
}

Axis Axis::pick(const std::vector<Input>& inputs) const {
  const int first = slot_at(inputs.at(0).slot()).parameter;
  for (size_t dim = 0; dim < inputs.size(); ++dim) {
    if (slot_at(inputs[dim].slot()).parameter != first + static_cast<int>(dim)) {
      throw DefinitionError("pick() takes inputs that are declared one after another");
    }
  }
  const Axis part = split_run(*this, first, Op::kAnyRank);
  recorded().axes[part.id()].pickers = static_cast<int>(inputs.size());
  return part;
}

Axis Axis::insert(const Attribute& dim) const {
  const Axis part = add_part(*this, dim.parameter(), 1);
  recorded().axes[part.id()].inserted = true;
  return part;
}

Dim Axis::with(const Axis& other) const {
  if (recorded().axes[id_].picked == kNone) throw DefinitionError("with() needs a pick() first");
  Dim dim = rest() * other.rest();
  dim.replaces = true;
  return dim;
}

Dim operator*(const Axis& outer, const Axis& inner) { return Dim(outer) * inner; }

Dim operator*(Dim outer, const Axis& inner) {
  if (outer.as_ones || outer.replaces || outer.keep_dims)
    throw DefinitionError("only axes and their products multiply in a shape");
  outer.axes.push_back(inner);
  return outer;
}

Dim ones(const Axis& axis) {
  Dim dim(axis);
  dim.as_ones = true;
  return dim;
}

Dim keep_dims(const Axis& run, const Scalar& flag) {
  Dim dim(run.rest());
  dim.keep_dims = flag;
  return dim;
}

Axis Op::axis(const std::string& name) { return axes(name, 1, 1); }

Axis Op::axis(const std::string& name, const Scalar& extent) {
  const Axis sized = axis(name);
  sized.set_size(extent);
  return sized;
}

Axis Op::axes(const std::string& name, int min_rank, int max_rank) {
  return Axis(
      current_definition().add_axis({.name = name, .min_rank = min_rank, .max_rank = max_rank}));
}

Axis Op::axes_like(const std::string& name, const Axis& other) {
  const AxisInfo info = recorded().axes[other.id()];
  const Axis run = axes(name, info.min_rank, info.max_rank);
  recorded().axes[run.id()].rank_of = other.id();
  return run;
}

Axis Op::resized(const Axis& source, const Scalar& extent) {
  const AxisInfo info = recorded().axes[source.id()];
  if (info.max_rank != 1) throw DefinitionError("resized() takes an axis of one dimension at most");
  const Axis result = axes(info.name + "'", info.min_rank, 1);
  recorded().axes[result.id()].rank_of = source.id();
  result.set_size(extent);
  return result;
}

}  // namespace halograd::dsl
