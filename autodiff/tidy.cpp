#include <algorithm>
#include <bit>

#include "autodiff/autodiff.h"
#include "ops/ir/masks.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// ±(factors multiplied) / (divisors multiplied).
struct Product {
  std::vector<NodeId> factors;
  std::vector<NodeId> divisors;
  bool negated = false;
};

class Tidier {
 public:
  explicit Tidier(Graph& graph) : graph_(graph) {}

  NodeId visit(NodeId id) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    const Node node = graph_[id];
    NodeId result = id;
    if (const NodeId product = masked_product(graph_, id); product != kNone) {
      // No factor may leave the mask, and the two must stay apart to be a contraction's.
      const std::vector<NodeId> factors = graph_[product].args;
      std::vector<NodeId> arms = graph_[node.args[0]].args;
      std::ranges::replace(arms, product,
                           graph_.map(P::Mul, {visit(factors[0]), visit(factors[1])}));
      result = graph_.sum(graph_.with_args(node.args[0], arms), node.over);
    } else if (!node.uniform && node.type != ValueType::Boolean && !node.is<ir::Identity>() &&
               !is_authors_scan(node)) {
      // A comparison must see the very bits of the forward pass, or a maximum would match no term.
      // So must a recurrence, or it could take another course.
      std::vector<NodeId> args = node.args;
      for (NodeId& arg : args) arg = visit(arg);
      result = graph_.with_args(id, args);
      const Node rebuilt = graph_[result];
      if (rebuilt.type == ValueType::Real) result = simplify(result, rebuilt);
    }
    return done_[id] = result;
  }

 private:
  NodeId simplify(NodeId id, const Node& node) {
    if (node.is<ir::Reduce>() && node.primitive() == P::Add) {
      return factored_sum(node.args[0], node.over);
    }
    // The two halves of a square's gradient, whose factors can then leave a sum.
    if (is_map(node, P::Add) && node.args[0] == node.args[1]) {
      id = graph_.map(P::Mul, {graph_.constant(2), node.args[0]});
    } else if (!is_map(node, P::Mul) && !is_map(node, P::Div)) {
      return id;
    }
    Product product;
    flatten(id, product);
    return multiply(product);
  }

  void flatten(NodeId id, Product& product) {
    const Node node = graph_[id];
    const Primitive primitive = node.uniform || !node.is<ir::Map>() ? P::None : node.primitive();
    if (primitive == P::Mul) {
      flatten(node.args[0], product);
      flatten(node.args[1], product);
    } else if (primitive == P::Div && graph_[node.args[1]].axes != node.axes) {
      flatten(node.args[0], product);
      product.divisors.push_back(node.args[1]);
    } else if (primitive == P::Neg) {
      product.negated = !product.negated;
      flatten(node.args[0], product);
    } else {
      product.factors.push_back(id);
    }
  }

  /// A sum that picks the term at one position, as a lookup's transpose does, is that term.
  NodeId picked_term(NodeId value, AxisSet over) {
    const Node pick = graph_[value];
    if (!is_map(pick, P::Select) || !graph_.is_zero(pick.args[2])) return kNone;
    const Node equal = graph_[pick.args[0]];
    if (!is_map(equal, P::Equal) || !graph_[equal.args[0]].is<ir::Coordinate>()) return kNone;
    const AxisSet axis = graph_[equal.args[0]].axes;
    const NodeId index = equal.args[1];
    if (!is_subset(axis, over) || ((graph_[index].axes | graph_[pick.args[1]].axes) & axis) != 0)
      return kNone;
    const NodeId inside = graph_.map(
        P::And, {graph_.map(P::LessEqual, {graph_.constant(0, ValueType::Integer), index}),
                 graph_.map(P::Less, {index, graph_.extent(axis)})});
    return graph_.sum(graph_.map(P::Select, {inside, pick.args[1], graph_.zero()}), over & ~axis);
  }

  NodeId factored_sum(NodeId value, AxisSet over) {
    if (const NodeId term = picked_term(value, over); term != kNone) return term;
    Product all;
    flatten(value, all);
    Product inside;
    Product outside{.negated = all.negated};
    const auto side = [&](NodeId id) -> Product& {
      return (graph_[id].axes & over) != 0 ? inside : outside;
    };
    for (const NodeId factor : all.factors) side(factor).factors.push_back(factor);
    for (const NodeId divisor : all.divisors) side(divisor).divisors.push_back(divisor);
    outside.factors.push_back(graph_.sum(multiply(inside), over));
    return multiply(outside);
  }

  /// Multiplies the least varying factors first, so that loops can hoist their product.
  NodeId multiply(Product product) {
    const auto order = [&](NodeId id) {
      const Node node = graph_[id];
      return std::tuple(!node.uniform, std::popcount(node.axes), node.axes, id);
    };
    const auto before = [&](NodeId a, NodeId b) { return order(a) < order(b); };
    std::sort(product.factors.begin(), product.factors.end(), before);
    std::sort(product.divisors.begin(), product.divisors.end(), before);

    NodeId result = product.factors.empty() ? graph_.constant(1) : product.factors[0];
    if (product.negated) result = graph_.map(P::Neg, {result});
    size_t divided = 0;
    const auto divide_within = [&](AxisSet axes) {
      for (; divided < product.divisors.size() &&
             is_subset(graph_[product.divisors[divided]].axes, axes);
           ++divided) {
        result = graph_.map(P::Div, {result, product.divisors[divided]});
      }
    };
    for (size_t i = 1; i < product.factors.size(); ++i) {
      const AxisSet so_far = graph_[result].axes;
      if (!is_subset(graph_[product.factors[i]].axes, so_far)) divide_within(so_far);
      result = graph_.map(P::Mul, {result, product.factors[i]});
    }
    divide_within(~AxisSet{0});
    return result;
  }

  Graph& graph_;
  std::map<NodeId, NodeId> done_;
};

}  // namespace

NodeId tidy(Graph& graph, NodeId root) { return Tidier(graph).visit(root); }

}  // namespace halograd::internal
