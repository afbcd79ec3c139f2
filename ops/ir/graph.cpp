#include "ops/ir/graph.h"

#include <algorithm>
#include <set>

#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

bool is_comparison(Primitive primitive) {
  return primitive == Primitive::Less || primitive == Primitive::LessEqual ||
         primitive == Primitive::Equal;
}

bool is_logic(Primitive primitive) {
  return primitive == Primitive::And || primitive == Primitive::Or || primitive == Primitive::Not;
}

}  // namespace

AxisSet summed_axes(const Graph& graph, const Node& scatter) {
  AxisSet axes = 0;
  for (const NodeId arg : scatter.args) axes |= graph[arg].axes;
  return axes & ~scatter.axes;
}

NodeId replace_known(Graph& graph, NodeId root, const Replacements& known) {
  return graph.substitute(root, [&](NodeId id) {
    const auto found = known.find(id);
    return found == known.end() ? kNone : found->second;
  });
}

bool reads_data(const Graph& graph, NodeId id) {
  return graph.any_of(id, [](const Node& node) { return node.is<ir::Load>(); });
}

Graph::Graph(std::vector<Node> nodes) : nodes_(std::move(nodes)) {
  for (size_t id = 0; id < nodes_.size(); ++id)
    ids_.emplace(serialize(nodes_[id]), static_cast<NodeId>(id));
}

NodeId Graph::intern(Node node) {
  const auto [entry, added] = ids_.emplace(serialize(node), static_cast<NodeId>(nodes_.size()));
  if (added) nodes_.push_back(std::move(node));
  return entry->second;
}

NodeId Graph::constant(double number, ValueType type) {
  return intern({.operation = ir::Constant{number}, .type = type, .uniform = true});
}

NodeId Graph::zero() { return intern({.operation = ir::Zero{}, .uniform = true}); }

NodeId Graph::extent(AxisSet axes) {
  return intern(
      {.operation = ir::Extent{}, .type = ValueType::Integer, .over = axes, .uniform = true});
}

NodeId Graph::coordinate(int axis) {
  return intern(
      {.operation = ir::Coordinate{}, .type = ValueType::Integer, .axes = axis_bit(axis)});
}

NodeId Graph::load(int slot, ValueType type, AxisSet axes) {
  return intern({.operation = ir::Load{slot}, .type = type, .axes = axes});
}

NodeId Graph::cast(NodeId value, ValueType type) {
  const Node node = nodes_[value];
  if (node.type == type) return value;
  if (node.is<ir::Constant>() && type == ValueType::Real)
    return constant(node.as<ir::Constant>().number);
  return intern({.operation = ir::Map{Primitive::Cast},
                 .type = type,
                 .axes = node.axes,
                 .uniform = node.uniform,
                 .args = {value}});
}

NodeId Graph::fold_zero(Primitive primitive, const std::vector<NodeId>& args) {
  switch (primitive) {
    case Primitive::Add:
      if (is_zero(args[0])) return args[1];
      return is_zero(args[1]) ? args[0] : kNone;
    case Primitive::Sub:
      if (is_zero(args[1])) return args[0];
      return is_zero(args[0]) ? map(Primitive::Neg, {args[1]}) : kNone;
    case Primitive::Mul:
      return is_zero(args[0]) || is_zero(args[1]) ? zero() : kNone;
    case Primitive::Div:
    case Primitive::Neg:
      return is_zero(args[0]) ? zero() : kNone;
    case Primitive::Select:
      return is_zero(args[1]) && is_zero(args[2]) ? zero() : kNone;
    default:
      return kNone;
  }
}

NodeId Graph::map(Primitive primitive, std::vector<NodeId> args) {
  if (const NodeId folded = fold_zero(primitive, args); folded != kNone) return folded;

  const size_t first_value = primitive == Primitive::Select ? 1 : 0;
  ValueType type = ValueType::Boolean;
  for (size_t i = first_value; i < args.size(); ++i) type = std::min(type, nodes_[args[i]].type);
  if (is_logic(primitive)) {
    type = ValueType::Boolean;
  } else if (primitive != Primitive::Select) {
    type = std::min(type, ValueType::Integer);
  }

  Node node{.operation = ir::Map{primitive}, .type = type, .uniform = true};
  for (size_t i = 0; i < args.size(); ++i) {
    args[i] = cast(args[i], i < first_value ? ValueType::Boolean : type);
    node.axes |= nodes_[args[i]].axes;
    node.uniform = node.uniform && nodes_[args[i]].uniform;
  }
  if (primitive == Primitive::Mul && is_constant(nodes_[args[0]], 1)) return args[1];
  if (primitive == Primitive::Mul && is_constant(nodes_[args[1]], 1)) return args[0];
  if (primitive == Primitive::Neg && is_map(nodes_[args[0]], Primitive::Neg)) {
    return nodes_[args[0]].args[0];
  }
  if (is_comparison(primitive)) node.type = ValueType::Boolean;
  node.args = std::move(args);
  return intern(std::move(node));
}

NodeId Graph::function(Math function, std::vector<NodeId> args) {
  Node node{.operation = ir::Map{Primitive::Function, function}, .uniform = true};
  for (NodeId& arg : args) {
    arg = cast(arg,
               math_function(function).has_integer_operands ? ValueType::Integer : ValueType::Real);
    node.axes |= nodes_[arg].axes;
    node.uniform = node.uniform && nodes_[arg].uniform;
  }
  node.args = std::move(args);
  return intern(std::move(node));
}

NodeId Graph::reduce(Primitive primitive, std::vector<NodeId> args, AxisSet over) {
  if (is_zero(args.back())) return zero();
  if (nodes_[args.back()].type == ValueType::Boolean) {
    args.back() = cast(args.back(), ValueType::Integer);
  }
  AxisSet axes = 0;
  for (const NodeId arg : args) axes |= nodes_[arg].axes;
  if (const AxisSet repeated = over & ~axes; repeated != 0) {
    if (primitive == Primitive::Mul) throw DefinitionError("product() repeats its operand");
    const NodeId rest = reduce(primitive, args, over & axes);
    return primitive == Primitive::Add ? map(Primitive::Mul, {rest, extent(repeated)}) : rest;
  }
  if (over == 0) return args.back();
  const ValueType type = nodes_[args.back()].type;
  return intern({.operation = ir::Reduce{primitive},
                 .type = type,
                 .axes = axes & ~over,
                 .over = over,
                 .args = std::move(args)});
}

NodeId Graph::gather(NodeId source, const std::map<int, NodeId>& indices, NodeId fill) {
  if (is_zero(source) && (fill == kNone || is_zero(fill))) return zero();
  Node node{.operation = ir::Gather{}, .type = nodes_[source].type, .args = {source}};
  for (const auto& [axis, index] : indices) {
    if (nodes_[index].type != ValueType::Integer)
      throw DefinitionError("an index is not an integer");
    node.over |= axis_bit(axis);
    node.axes |= nodes_[index].axes;
    node.args.push_back(index);
  }
  node.axes |= nodes_[source].axes & ~node.over;
  if (fill != kNone) {
    node.args.push_back(cast(fill, node.type));
    node.axes |= nodes_[fill].axes;
  }
  return intern(std::move(node));
}

NodeId Graph::scatter(ir::Operation kind, NodeId terms, const std::map<int, NodeId>& indices,
                      AxisSet summed) {
  const bool is_maximum = Node{.operation = kind}.primitive() == Primitive::Max;
  if (is_zero(terms) && !is_maximum) return zero();
  Node node{
      .operation = kind, .type = nodes_[terms].type, .axes = nodes_[terms].axes, .args = {terms}};
  for (const auto& [axis, index] : indices) {
    node.over |= axis_bit(axis);
    node.axes |= nodes_[index].axes;
    node.args.push_back(index);
  }
  // Terms that are the same all along an axis still count once for each of its points.
  if (const AxisSet repeated = summed & ~node.axes; repeated != 0 && !is_maximum) {
    node.args[0] = map(Primitive::Mul, {terms, extent(repeated)});
  }
  node.axes = (node.axes & ~summed) | node.over;
  return intern(std::move(node));
}

NodeId Graph::scan(NodeId terms, int axis, bool reversed) {
  if (is_zero(terms)) return zero();
  return intern({.operation = ir::Scan{reversed},
                 .type = nodes_[terms].type,
                 .axes = nodes_[terms].axes | axis_bit(axis),
                 .over = axis_bit(axis),
                 .args = {terms}});
}

NodeId Graph::with_args(NodeId id, std::vector<NodeId> args) {
  Node node = nodes_[id];
  if (args == node.args) return id;
  const AxisSet summed = node.is<ir::Scatter, ir::Adjoint>() ? summed_axes(*this, node) : 0;
  node.args = args;
  switch (node.kind()) {
    case kKind<ir::Map>:
      if (node.primitive() == Primitive::Function)
        return function(node.as<ir::Map>().function, std::move(args));
      return node.primitive() == Primitive::Cast ? cast(args[0], node.type)
                                                 : map(node.primitive(), std::move(args));
    case kKind<ir::Reduce>:
      return reduce(node.primitive(), std::move(args), node.over);
    case kKind<ir::Gather>:
      return gather(args[0], indices_of(node), gather_fill(node));
    case kKind<ir::Scatter>:
    case kKind<ir::Adjoint>:
      return scatter(node.operation, args[0], indices_of(node), summed);
    case kKind<ir::Scan>:
      return scan(args[0], members(node.over)[0], node.as<ir::Scan>().reversed);
    default:
      return intern(std::move(node));
  }
}

NodeId Graph::substitute(NodeId root, const std::function<NodeId(NodeId)>& replace) {
  std::map<NodeId, NodeId> done;
  const std::function<NodeId(NodeId)> visit = [&](NodeId id) {
    if (const auto found = done.find(id); found != done.end()) return found->second;
    NodeId result = replace(id);
    if (result == kNone) {
      std::vector<NodeId> args = nodes_[id].args;
      for (NodeId& arg : args) arg = visit(arg);
      result = with_args(id, std::move(args));
    }
    return done[id] = result;
  };
  return visit(root);
}

std::vector<NodeId> Graph::reachable(const std::vector<NodeId>& roots) const {
  std::set<NodeId> seen;
  for (std::vector<NodeId> pending = roots; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    pending.insert(pending.end(), nodes_[id].args.begin(), nodes_[id].args.end());
  }
  return {seen.begin(), seen.end()};
}

bool Graph::any_of(NodeId root, const std::function<bool(const Node&)>& test) const {
  const std::vector<NodeId> ids = reachable({root});
  return std::any_of(ids.begin(), ids.end(), [&](NodeId id) { return test(nodes_[id]); });
}

void Graph::split_axis(int axis, int part) {
  for (Node& node : nodes_) {
    if (contains(node.axes, axis)) node.axes |= axis_bit(part);
    if (contains(node.over, axis)) node.over |= axis_bit(part);
  }
  *this = Graph(std::move(nodes_));
}

}  // namespace halograd::internal
