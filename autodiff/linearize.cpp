// The table of forward rules. It holds ATen's choices at kinks and ties.
#include <algorithm>
#include <set>

#include "autodiff/autodiff.h"
#include "ops/ir/masks.h"

namespace halograd::internal {
namespace {

using dsl::Tensor;
using P = Primitive;

class Linearizer {
 public:
  Linearizer(Definition& definition, std::map<NodeId, NodeId> tangents)
      : definition_(definition),
        rules_(definition.tangent_rules),
        graph_(definition.graph),
        done_(std::move(tangents)) {}

  NodeId tangent(NodeId id) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    if (!started_.insert(id).second) throw DefinitionError("a tangent rule uses its own result");
    const NodeId result = derive(id);
    return done_[id] = result;
  }

 private:
  NodeId derive(NodeId id) {
    const Node node = graph_[id];
    if (node.type != ValueType::Real || node.uniform) return graph_.zero();
    if (const auto rule = rules_.find(id); rule != rules_.end()) {
      return graph_.substitute(rule->second, [&](NodeId part) {
        return graph_[part].is<ir::Tangent>() ? tangent(graph_[part].args[0]) : kNone;
      });
    }
    switch (node.kind()) {
      case kKind<ir::Load>:
        return graph_.zero();
      case kKind<ir::Identity>:
        return tangent(node.args[0]);
      case kKind<ir::Map>:
        return map_rule(id, node);
      case kKind<ir::Reduce>:
        return reduce_rule(id, node);
      case kKind<ir::Gather>: {
        const NodeId fill = gather_fill(node);
        return graph_.gather(tangent(node.args[0]), indices_of(node),
                             fill == kNone ? kNone : tangent(fill));
      }
      case kKind<ir::Plain>:
        if (node.as<ir::Plain>().gives != ir::Plain::Gives::Result)
          throw DefinitionError("plain() has no second derivative, so pullback() cannot take it");
        return plain_rule(node);
      case kKind<ir::Scatter>:
        if (node.primitive() == P::Max) return scatter_max_rule(id, node);
        [[fallthrough]];
      case kKind<ir::Scan>:
      case kKind<ir::Adjoint>: {
        std::vector<NodeId> args = node.args;
        args[0] = tangent(args[0]);
        return graph_.with_args(id, args);
      }
      case kKind<ir::Recurrence>:
        return recurrence_rule(node);
      case kKind<ir::Previous>:
        throw DefinitionError("the previous state of scan() is used outside its body");
      default:
        throw DefinitionError("d() is used outside a tangent rule");
    }
  }

  NodeId map_rule(NodeId y, const Node& node) {
    const NodeId a = node.args[0];
    const NodeId b = node.args.size() > 1 ? node.args[1] : kNone;
    switch (node.primitive()) {
      case P::Add:
      case P::Sub:
        return op(node.primitive(), tangent(a), tangent(b));
      case P::Neg:
        return op(P::Neg, tangent(a));
      case P::Mul:
        return op(P::Add, op(P::Mul, tangent(a), b), op(P::Mul, a, tangent(b)));
      case P::Div:
        return op(P::Div, op(P::Sub, tangent(a), op(P::Mul, y, tangent(b))), b);
      case P::Min:
        return tie_rule(a, b, op(P::Less, b, a), op(P::Less, a, b));
      case P::Max:
        return tie_rule(a, b, op(P::Less, a, b), op(P::Less, b, a));
      case P::Select:
        return op(P::Select, a, tangent(b), tangent(node.args[2]));
      case P::Function:
        return function_rule(y, node);
      case P::Cast:
        return graph_.zero();
      default:
        throw missing_rule(y);
    }
  }

  NodeId function_rule(NodeId id, const Node& node) {
    const Tensor da = Tensor::from_node(tangent(node.args.front()));
    const Tensor db = Tensor::from_node(tangent(node.args.back()));
    if (graph_.is_zero(da.node()) && graph_.is_zero(db.node())) return da.node();
    const Tensor a = Tensor::from_node(node.args.front());
    const Tensor b = Tensor::from_node(node.args.back());
    const Tensor y = Tensor::from_node(id);
    const auto no_tangent = [&] { return Tensor::from_node(graph_.zero()); };
    switch (node.as<ir::Map>().function) {
#define HG_UNARY(name, value, rule, ...) \
  case Math::name:                       \
    return (rule).node();
#define HG_BINARY HG_UNARY
#include <numbers>
#include "halograd/math_primitives.def"
#include "ops/ir/recurrences.h"
    }
    throw missing_rule(id);
  }

  /// Each term's tangent times the product of the other terms, with no division by a zero. Up to
  /// two other zeros appear as factors, so that the second and third derivatives are right too.
  NodeId product_rule(NodeId terms, NodeId moved, AxisSet over) {
    const auto fold = [&](P primitive, const Tensor& value) {
      return Tensor::from_node(graph_.reduce(primitive, {value.node()}, over));
    };
    const auto of_others = [&](const Tensor& value) { return fold(P::Add, value) - value; };
    const Tensor x = Tensor::from_node(terms);
    const Tensor nonzero = select(x == 0, 1, x);
    const Tensor zero = select(x == 0, x, 0);
    const Tensor count = of_others(to_real(x == 0));
    const Tensor one = of_others(zero);
    const Tensor two = 0.5 * (one * one - of_others(zero * zero));
    const Tensor zeros = select(count == 0, 1, select(count == 1, one, select(count == 2, two, 0)));
    return fold(P::Add, fold(P::Mul, nonzero) / nonzero * zeros * Tensor::from_node(moved)).node();
  }

  /// The loser gets nothing, a tie gives each side half, and NaN gives both sides all.
  NodeId tie_rule(NodeId a, NodeId b, NodeId a_loses, NodeId b_loses) {
    const NodeId share =
        op(P::Select, op(P::Equal, a, b), graph_.constant(0.5), graph_.constant(1));
    const NodeId from_a = op(P::Select, a_loses, graph_.zero(), tangent(a));
    const NodeId from_b = op(P::Select, b_loses, graph_.zero(), tangent(b));
    return op(P::Mul, share, op(P::Add, from_a, from_b));
  }

  NodeId reduce_rule(NodeId y, const Node& node) {
    const NodeId x = node.args.back();
    const NodeId dx = tangent(x);
    if (graph_.is_zero(dx)) return dx;
    if (node.primitive() == P::Add) return sum_rule(y, node, dx);
    if (node.primitive() == P::Mul) return product_rule(x, dx, node.over);
    if (node.primitive() == P::AtMax) throw missing_rule(y);
    const NodeId wins = graph_.cast(op(P::Equal, x, y), ValueType::Real);
    // The extreme of no terms is a constant, and must not give 0 / 0.
    const Tensor is_empty = to_real(Tensor::from_node(graph_.extent(node.over)) == 0);
    const NodeId winners = op(P::Add, graph_.sum(wins, node.over), is_empty.node());
    return op(P::Div, graph_.sum(op(P::Mul, wins, dx), node.over), winners);
  }

  /// Equal terms share the tangent, as in a reduction.
  NodeId scatter_max_rule(NodeId y, const Node& node) {
    const NodeId x = node.args[0];
    const NodeId dx = tangent(x);
    if (graph_.is_zero(dx)) return dx;
    const auto scattered = [&](NodeId terms) {
      return graph_.scatter(ir::Scatter{P::Add}, terms, indices_of(node),
                            summed_axes(graph_, node));
    };
    const NodeId wins = op(P::Equal, x, graph_.gather(y, indices_of(node), graph_.constant(0)));
    const NodeId winners =
        op(P::Max, scattered(graph_.cast(wins, ValueType::Real)), graph_.constant(1));
    return op(P::Div, scattered(op(P::Select, wins, dx, graph_.zero())), winners);
  }

  /// A contraction gives two, which their schedule recognises, and not one sum of two products.
  NodeId sum_rule(NodeId y, const Node& node, NodeId dx) {
    const NodeId x = node.args[0];
    const NodeId product = masked_product(graph_, y);
    const bool is_masked = product != kNone && !rules_.contains(x);
    const Node terms = graph_[is_masked ? tangent(product) : dx];
    if (!(is_masked || is_outer_product(graph_, x)) || !is_map(terms, P::Add))
      return graph_.sum(dx, node.over);
    const auto sum_of = [&](NodeId term) {
      if (is_masked) term = masked(graph_, split_masked_sum(graph_, y).mask, term);
      return graph_.sum(term, node.over);
    };
    return op(P::Add, sum_of(terms.args[0]), sum_of(terms.args[1]));
  }

  /// The tangents of any recurrence obey a linear one.
  NodeId recurrence_rule(const Node& node) {
    const ir::Recurrence kind = node.as<ir::Recurrence>();
    const std::vector<NodeId> states = states_of(graph_, node);
    const LinearScan moved =
        kind.is_linear ? of_linear_scan(node, states) : of_authors_scan(node, states);
    const std::vector<NodeId> tangents = moved.build(graph_);
    for (size_t state = 0; state < states.size(); ++state) done_[states[state]] = tangents[state];
    return tangents[kind.state];
  }

  LinearScan of_linear_scan(const Node& node, const std::vector<NodeId>& states) {
    LinearScan scan = LinearScan::of(graph_, node);
    for (size_t row = 0; row < states.size(); ++row) {
      NodeId& term = scan.terms[row] = tangent(scan.terms[row]);
      for (size_t column = 0; column < states.size(); ++column) {
        const NodeId previous =
            one_step_back(graph_, states[column], scan.along, scan.reversed, graph_.zero());
        term = op(P::Add, term, op(P::Mul, tangent(scan.factors[row][column]), previous));
      }
    }
    return scan;
  }

  /// The terms are the body's tangents if earlier steps stand still, and the factors its slopes.
  LinearScan of_authors_scan(const Node& node, const std::vector<NodeId>& states) {
    const ir::Recurrence kind = node.as<ir::Recurrence>();
    const RecordedScan& recorded = definition_.scans[kind.scan];
    if (recorded.args != node.args)
      throw DefinitionError("scan() of pullback() or of known values has no derivative");
    for (const NodeId arg : node.args) tangent(arg);
    Replacements still = done_;
    Replacements computed;
    for (size_t state = 0; state < states.size(); ++state) {
      still[states[state]] = graph_.zero();
      const NodeId next = recorded.next[state];
      if (graph_[next].is<ir::Map>() && std::ranges::count(node.args, next) == 0 &&
          !graph_[next].uniform)
        computed[next] = states[state];
    }
    const auto tangents_of_next = [&](const Replacements& given) {
      Linearizer inner(definition_, given);
      std::vector<NodeId> found = recorded.next;
      for (NodeId& next : found) next = replace_known(graph_, inner.tangent(next), computed);
      return found;
    };

    LinearScan scan{tangents_of_next(still), {}, node.axes, members(node.over)[0], kind.reversed};
    scan.factors.resize(states.size());
    if (std::ranges::all_of(scan.terms, [&](NodeId term) { return graph_.is_zero(term); }))
      return scan;
    for (const NodeId moving : recorded.previous) {
      Replacements unit;
      for (const NodeId previous : recorded.previous)
        unit[previous] = previous == moving ? graph_.constant(1) : graph_.zero();
      const std::vector<NodeId> column = tangents_of_next(unit);
      for (size_t row = 0; row < states.size(); ++row) scan.factors[row].push_back(column[row]);
    }
    return scan;
  }

  NodeId plain_rule(const Node& node) {
    NodeId total = graph_.zero();
    for (size_t operand = 0; operand < node.args.size(); ++operand) {
      Node along = node;
      along.operation = ir::Plain{node.as<ir::Plain>().algorithm, ir::Plain::Gives::Tangent,
                                  static_cast<int>(operand)};
      along.args.push_back(tangent(node.args[operand]));
      if (!graph_.is_zero(along.args.back())) total = op(P::Add, total, graph_.intern(along));
    }
    return total;
  }

  [[nodiscard]] MissingRule missing_rule(NodeId id) const {
    const auto place = definition_.locations.find(id);
    return MissingRule(std::string(primitive_name(graph_[id].primitive())) +
                           "() has no derivative rule; give its result one with with_tangent()",
                       place == definition_.locations.end() ? "" : place->second);
  }

  template <class... Args>
  NodeId op(Primitive primitive, Args... args) {
    return graph_.map(primitive, {args...});
  }

  Definition& definition_;
  const std::map<NodeId, NodeId>& rules_;
  Graph& graph_;
  std::map<NodeId, NodeId> done_;
  std::set<NodeId> started_;
};

}  // namespace

std::vector<NodeId> linearize(Definition& definition, const std::vector<NodeId>& values,
                              const std::map<NodeId, NodeId>& tangents) {
  const Recording scope(definition);
  Linearizer linearizer(definition, tangents);
  std::vector<NodeId> results;
  results.reserve(values.size());
  for (const NodeId value : values) results.push_back(linearizer.tangent(value));
  return results;
}

}  // namespace halograd::internal
