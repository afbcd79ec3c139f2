// The DSL's operators and functions.
#include "halograd/dsl.h"
#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

using internal::AxisSet;
using internal::NodeId;
using internal::Primitive;

template <class... Args>
Tensor map(Primitive primitive, const Args&... args) {
  return Tensor::from_node(graph().map(primitive, {args.node()...}));
}

AxisSet axis_set(const Axes& axes) {
  AxisSet set = 0;
  for (const Axis& axis : axes) {
    for (const int id : axis.ids()) set |= internal::axis_bit(id);
  }
  return set;
}

/// The set `over`, all of whose axes `values` must have: anything else is a slip of the pen.
AxisSet own_axes(const char* function, const std::vector<NodeId>& values, const Axes& over) {
  AxisSet present = 0;
  for (const NodeId value : values) present |= graph()[value].axes;
  const AxisSet set = axis_set(over);
  if (!internal::is_subset(set, present)) {
    const internal::Definition& definition = internal::current_definition();
    throw DefinitionError(std::string(function) + " names the axes " +
                          definition.axis_names(set & ~present) + ", but its operand has " +
                          definition.axis_names(present));
  }
  return set;
}

Tensor reduce(const char* function, Primitive primitive, const std::vector<NodeId>& args,
              const Axes& over, const Where& where) {
  const NodeId result = located(
      where, [&] { return graph().reduce(primitive, args, own_axes(function, args, over)); });
  internal::current_definition().locations[result] = internal::text(where);
  return Tensor::from_node(result);
}

int whole_id(const char* function, const Axis& axis) {
  if (axis.ids().size() != 1) {
    throw DefinitionError(std::string(function) + " cannot index a split run");
  }
  return axis.id();
}

Tensor gather(const Tensor& source, const std::vector<Index>& indices, NodeId fill) {
  std::map<int, NodeId> positions;
  for (const Index& index : indices) {
    positions[whole_id("at()", index.axis)] = index.position.node();
    own_axes("at()", {source.node()}, {index.axis});
  }
  return Tensor::from_node(graph().gather(source.node(), positions, fill));
}

Tensor scatter(const char* function, Primitive fold, const Tensor& terms,
               const std::vector<Index>& indices, const Axes& over, Outside outside) {
  std::map<int, NodeId> positions;
  AxisSet used = graph()[terms.node()].axes;
  AxisSet targets = 0;
  for (const Index& index : indices) {
    const internal::Node position = graph()[index.position.node()];
    if (position.type != ValueType::Integer) throw DefinitionError("an index is not an integer");
    positions[whole_id(function, index.axis)] = index.position.node();
    used |= position.axes;
    targets |= axis_set({index.axis});
  }
  if ((used & targets) != 0) {
    throw DefinitionError(std::string(function) + " writes along " +
                          internal::current_definition().axis_names(used & targets) +
                          ", which its operands must not have");
  }
  const NodeId result = graph().scatter(ir::Scatter{fold}, terms.node(), positions, axis_set(over));
  if (outside == Outside::Dropped) internal::current_definition().unchecked.insert(result);
  return Tensor::from_node(result);
}

}  // namespace

Tensor::Tensor(double constant) : node_(graph().constant(constant)) {}
Tensor::Tensor(int constant) : node_(graph().constant(constant, ValueType::Integer)) {}
Tensor::Tensor(bool constant) : node_(graph().constant(constant ? 1 : 0, ValueType::Boolean)) {}

Tensor Tensor::from_node(int node) {
  Tensor tensor;
  tensor.node_ = node;
  return tensor;
}

Tensor Tensor::at(const std::vector<Index>& indices, Where where) const {
  return located(where, [&] { return gather(*this, indices, internal::kNone); });
}

Tensor Tensor::at(const std::vector<Index>& indices, const Tensor& fill, Where where) const {
  return located(where, [&] { return gather(*this, indices, fill.node()); });
}

Tensor operator+(const Tensor& a, const Tensor& b) { return map(Primitive::Add, a, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return map(Primitive::Sub, a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) { return map(Primitive::Mul, a, b); }
Tensor operator/(const Tensor& a, const Tensor& b) { return map(Primitive::Div, a, b); }
Tensor operator-(const Tensor& a) { return map(Primitive::Neg, a); }
Tensor operator<(const Tensor& a, const Tensor& b) { return map(Primitive::Less, a, b); }
Tensor operator<=(const Tensor& a, const Tensor& b) { return map(Primitive::LessEqual, a, b); }
Tensor operator>(const Tensor& a, const Tensor& b) { return b < a; }
Tensor operator>=(const Tensor& a, const Tensor& b) { return b <= a; }
Tensor operator==(const Tensor& a, const Tensor& b) { return map(Primitive::Equal, a, b); }
Tensor operator!=(const Tensor& a, const Tensor& b) { return !(a == b); }
Tensor operator&&(const Tensor& a, const Tensor& b) { return map(Primitive::And, a, b); }
Tensor operator||(const Tensor& a, const Tensor& b) { return map(Primitive::Or, a, b); }
Tensor operator!(const Tensor& a) { return map(Primitive::Not, a); }

Tensor operator%(const Tensor& a, const Tensor& b) {
  const Tensor remainder = map(Primitive::Mod, a, b);
  if (graph()[remainder.node()].type != ValueType::Integer) {
    throw DefinitionError("% takes integers only");
  }
  return remainder;
}

Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  return map(Primitive::Select, condition, if_true, if_false);
}

Tensor minimum(const Tensor& a, const Tensor& b) { return map(Primitive::Min, a, b); }
Tensor maximum(const Tensor& a, const Tensor& b) { return map(Primitive::Max, a, b); }

Tensor lerp(const Tensor& from, const Tensor& to, const Tensor& weight) {
  // Exact at both ends.
  return select(weight < 0.5, from + weight * (to - from), to - (1 - weight) * (to - from));
}

Tensor to_real(const Tensor& x) {
  return Tensor::from_node(graph().cast(x.node(), ValueType::Real));
}

Tensor to_integer(const Tensor& x) {
  return Tensor::from_node(graph().cast(x.node(), ValueType::Integer));
}

Scalar size(const Axes& axes) { return Tensor::from_node(graph().extent(axis_set(axes))); }

Tensor sum(const Tensor& x, const Axes& over, Where where) {
  return reduce("sum()", Primitive::Add, {x.node()}, over, where);
}

Tensor mean(const Tensor& x, const Axes& over, Where where) {
  return sum(x, over, where) / to_real(size(over));
}

Tensor max(const Tensor& x, const Axes& over, Where where) {
  return reduce("max()", Primitive::Max, {x.node()}, over, where);
}

Tensor min(const Tensor& x, const Axes& over, Where where) {
  return reduce("min()", Primitive::Min, {x.node()}, over, where);
}

Tensor product(const Tensor& x, const Axes& over, Where where) {
  return reduce("product()", Primitive::Mul, {x.node()}, over, where);
}

Tensor cumulative_sum(const Tensor& x, const Axis& along, Where where) {
  return located(where, [&] {
    own_axes("cumulative_sum()", {x.node()}, {along});
    if (internal::current_definition().variant.axes[along.id()].max_rank != 1) {
      throw DefinitionError("cumulative_sum() runs along one dimension, not along a run");
    }
    const bool counts = graph()[x.node()].type == ValueType::Boolean;
    return Tensor::from_node(graph().scan((counts ? to_integer(x) : x).node(), along.id(), false));
  });
}

Tensor sorted_positions(const Tensor& keys, const Axis& along, const Axis& result,
                        const Scalar& descending, Where where) {
  return located(where, [&] {
    const AxisSet over = own_axes("sorted_positions()", {keys.node()}, {along});
    whole_id("sorted_positions()", along);
    if (!graph()[descending.node()].uniform) {
      throw DefinitionError("sorted_positions() takes its direction from attributes, not tensors");
    }
    return Tensor::from_node(
        graph().intern({.operation = ir::Sorted{whole_id("sorted_positions()", result)},
                        .type = ValueType::Integer,
                        .axes = (graph()[keys.node()].axes & ~over) | axis_set({result}),
                        .over = over,
                        .args = {to_real(keys).node(), descending.node()}}));
  });
}

Tensor scatter_sum(const Tensor& terms, const std::vector<Index>& indices, const Axes& over,
                   Outside outside, Where where) {
  return located(where, [&] {
    const bool counts = graph()[terms.node()].type == ValueType::Boolean;
    return scatter("scatter_sum()", Primitive::Add, counts ? to_integer(terms) : terms, indices,
                   over, outside);
  });
}

Tensor scatter_max(const Tensor& terms, const std::vector<Index>& indices, const Axes& over,
                   Outside outside, Where where) {
  return located(where, [&] {
    if (graph()[terms.node()].type == ValueType::Boolean) {
      throw DefinitionError("scatter_max() takes numbers, not truths");
    }
    return scatter("scatter_max()", Primitive::Max, terms, indices, over, outside);
  });
}

Tensor scatter_over(const Tensor& base, const Tensor& terms, const std::vector<Index>& indices,
                    const Axes& over, Where where) {
  return located(where, [&] {
    std::vector<std::pair<int, Tensor>> sizes;
    Tensor order = 0;
    AxisSet indexed = 0;
    for (const Index& index : indices) indexed |= graph()[index.position.node()].axes;
    for (const int axis : internal::members(axis_set(over))) {
      if (!internal::contains(indexed, axis))
        throw DefinitionError("scatter_over() names an axis that none of its indices has");
      const Tensor size = Tensor::from_node(graph().extent(internal::axis_bit(axis)));
      const Tensor position = Tensor::from_node(graph().coordinate(axis));
      order = sizes.empty() ? position : order * size + position;
      sizes.emplace_back(axis, maximum(size, 1));
    }
    const Tensor writer =
        scatter("scatter_over()", Primitive::Max, order, indices, over, Outside::Refused);

    std::map<int, NodeId> positions;
    Tensor rest = writer;
    for (auto axis = sizes.rbegin(); axis != sizes.rend(); ++axis) {
      if (internal::contains(graph()[terms.node()].axes, axis->first))
        positions[axis->first] = (axis + 1 == sizes.rend() ? rest : rest % axis->second).node();
      rest = rest / axis->second;
    }
    const Tensor written =
        positions.empty()
            ? terms
            : Tensor::from_node(graph().gather(terms.node(), positions, Tensor(0).node()));
    const Tensor result = select(writer >= 0, written, base);
    internal::Definition& definition = internal::current_definition();
    definition.overwrites[result.node()] = {base.node(), terms.node(), writer.node()};
    definition.to_recompute.insert(writer.node());
    return result;
  });
}

Tensor at_max(const Tensor& key, const Tensor& payload, const Axes& over, Where where) {
  return reduce("at_max()", Primitive::AtMax, {key.node(), payload.node()}, over, where);
}

Moments moments(const Tensor& x, const Axes& over, const Tensor& scale) {
  // No elements give zeros, since NaN would reach gradients that must be zero.
  const Scalar count = to_real(maximum(size(over), 1));
  const auto average = [&](const Tensor& terms) { return sum(terms, over) / count; };
  const auto unscaled = [&](const Tensor& value) {
    return to_real(scale).node() == graph().constant(1) ? value : value / scale;
  };
  // The second pass also measures the rounding error of the first, so constant data is exact.
  const Tensor rough = average(x * scale);
  const Tensor offset = x * scale - rough;
  const Tensor error = average(offset);
  const Tensor center = with_exact_tangent(unscaled(rough + error), average(d(x)));
  const Tensor variance = unscaled(unscaled(maximum(average(offset * offset) - error * error, 0)));
  // The mean's tangent drops out of the variance's, since the offsets sum to zero.
  return {center, with_exact_tangent(variance, 2 * average((x - center) * d(x)))};
}

Tensor window(const Axis& position, const Axis& tap, const Scalar& stride, const Scalar& padding,
              const Scalar& dilation) {
  for (const Scalar& number : {stride, padding, dilation}) {
    const internal::Node node = graph()[number.node()];
    if (!node.uniform || node.type != ValueType::Integer) {
      throw DefinitionError("window() takes integer sizes and attributes, not tensors");
    }
  }
  return map(Primitive::Window, position.index(), tap.index(), stride, padding, dilation);
}

Tensor d(const Tensor& x) {
  return Tensor::from_node(graph().intern(
      {.operation = ir::Tangent{}, .axes = graph()[x.node()].axes, .args = {x.node()}}));
}

Tensor with_tangent(const Tensor& value, const Tensor& rule) {
  internal::Definition& definition = internal::current_definition();
  const AxisSet extra = graph()[rule.node()].axes & ~graph()[value.node()].axes;
  if (extra != 0) {
    throw DefinitionError("a tangent rule has the axes " + definition.axis_names(extra) +
                          ", which its value lacks");
  }
  NodeId id = to_real(value).node();
  const NodeId tangent =
      to_real(rule).node() == graph().constant(0) ? graph().zero() : to_real(rule).node();
  const auto earlier = definition.tangent_rules.find(id);
  const bool has_a_tangent =
      graph()[id].is<ir::Load, ir::Recurrence, ir::Previous>() ||
      (earlier != definition.tangent_rules.end() && earlier->second != tangent) ||
      graph().any_of(tangent, [&](const internal::Node& part) {
        return part.is<ir::Tangent>() && part.args[0] == id;
      });
  if (graph()[id].uniform ? !graph().is_zero(tangent) : has_a_tangent) id = definition.identity(id);
  definition.tangent_rules[id] = tangent;
  return Tensor::from_node(id);
}

Tensor pullback(const Tensor& y, const Tensor& cotangent, const Tensor& x) {
  if (!graph()[x.node()].is<ir::Load>()) {
    throw DefinitionError("pullback() gives the gradient of an input, not of an expression");
  }
  return Tensor::from_node(graph().intern({.operation = ir::Pullback{},
                                           .axes = graph()[x.node()].axes,
                                           .args = {y.node(), cotangent.node(), x.node()}}));
}

}  // namespace halograd::dsl
