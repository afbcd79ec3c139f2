#include "ops/ir/products.h"

#include <algorithm>
#include <bit>

#include "ops/ir/masks.h"
#include "ops/ir/matchers.h"

namespace halograd::internal {
namespace {

using P = Primitive;

class Products {
 public:
  explicit Products(Definition& definition) : definition_(definition), graph_(definition.graph) {}

  NodeId visit(NodeId id) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    if (is_closed(id)) return id;
    std::vector<NodeId> args = graph_[id].args;
    for (NodeId& arg : args) arg = visit(arg);
    NodeId result = graph_.with_args(id, args);
    const Node node = graph_[result];
    if (is_reduce(node) && node.primitive() == P::Add && node.type == ValueType::Real &&
        masked_product(graph_, result) == kNone) {
      result = match_contraction(graph_, result) ? over_two_axes(result) : in_pairs(result);
    }
    for (std::set<NodeId>* marked : {&definition_.to_save, &definition_.to_recompute}) {
      if (marked->contains(id)) marked->insert(result);
    }
    return done_[id] = result;
  }

 private:
  [[nodiscard]] bool is_closed(NodeId id) const {
    const Node node = graph_[id];
    return node.uniform || definition_.tangent_rules.contains(id) ||
           node.is<ir::Identity, ir::Recurrence, ir::Plain>();
  }

  [[nodiscard]] AxisSet axes(NodeId id) const { return graph_[id].axes; }

  NodeId over_two_axes(NodeId sum) {
    const Contraction found = match_contraction(graph_, sum).value_or(Contraction{});
    const Node gather = graph_[found.a];
    if (!is_window_gather(graph_, found.a) || std::popcount(gather.over) <= 2 || is_closed(found.a))
      return sum;
    std::map<int, NodeId> outer = indices_of(gather);
    std::map<int, NodeId> inner;
    while (inner.size() < 2) inner.insert(outer.extract(std::prev(outer.end())));
    const NodeId fill = gather_fill(gather);
    const NodeId windows = graph_.gather(graph_.gather(gather.args[0], outer, fill), inner, fill);
    return graph_.sum(graph_.map(P::Mul, {windows, found.b}), found.k);
  }

  void flatten(NodeId id, std::vector<NodeId>& factors, std::vector<NodeId>& divisors) const {
    const Node node = graph_[id];
    const bool is_open = !is_closed(id) && !definition_.to_save.contains(id);
    // A quotient of integers is rounded, so it cannot move.
    const bool divides = is_map(node, P::Div) && definition_.op.integers == Integers::None;
    if (!is_open || (!is_map(node, P::Mul) && !divides)) return factors.push_back(id);
    flatten(node.args[0], factors, divisors);
    if (node.primitive() == P::Div) return divisors.push_back(node.args[1]);
    flatten(node.args[1], factors, divisors);
  }

  /// Applies `factor` to the smallest of `factors` that has all its axes. Windows stay bare.
  bool absorb(std::vector<NodeId>& factors, NodeId factor, P how) {
    NodeId* best = nullptr;
    for (NodeId& other : factors) {
      if (!is_subset(axes(factor), axes(other)) || is_window_gather(graph_, other)) continue;
      if (best == nullptr || std::popcount(axes(other)) < std::popcount(axes(*best))) best = &other;
    }
    if (best != nullptr) *best = graph_.map(how, {*best, factor});
    return best != nullptr;
  }

  NodeId in_pairs(NodeId sum) {
    const Node node = graph_[sum];
    std::vector<NodeId> factors, divisors, outside;
    flatten(node.args[0], factors, divisors);
    const auto is_whole = [&](NodeId id) { return axes(id) == (node.axes | node.over); };
    if (std::ranges::any_of(factors, is_whole) || std::ranges::any_of(divisors, is_whole))
      return sum;
    const auto is_invariant = [&](NodeId id) { return (axes(id) & node.over) == 0; };
    std::ranges::copy_if(factors, std::back_inserter(outside), is_invariant);
    std::erase_if(factors, is_invariant);
    for (size_t index = factors.size(); index-- > 0;) {
      const NodeId factor = factors[index];
      factors.erase(factors.begin() + static_cast<ptrdiff_t>(index));
      if (!absorb(factors, factor, P::Mul))
        factors.insert(factors.begin() + static_cast<ptrdiff_t>(index), factor);
    }
    for (const NodeId divisor : divisors) {
      if (!is_invariant(divisor) && !absorb(factors, divisor, P::Div)) return sum;
    }
    if (factors.size() < 2) return sum;
    while (factors.size() > 1) contract_best_pair(factors, node.over);
    NodeId result = factors[0];
    for (const NodeId factor : outside) result = graph_.map(P::Mul, {result, factor});
    for (const NodeId divisor : divisors) {
      if (is_invariant(divisor)) result = graph_.map(P::Div, {result, divisor});
    }
    return result;
  }

  /// The pair that leaves the fewest axes. Sizes are unknown, so of equals it is the author's
  /// first.
  void contract_best_pair(std::vector<NodeId>& factors, AxisSet over) {
    const auto summed_by = [&](size_t a, size_t b) {
      AxisSet summed = over & (axes(factors[a]) | axes(factors[b]));
      for (size_t other = 0; other < factors.size(); ++other)
        summed &= other == a || other == b ? summed : ~axes(factors[other]);
      return summed;
    };
    std::tuple<int, size_t, size_t> best{kMaxAxes + 1, 0, 0};
    for (size_t b = 1; b < factors.size(); ++b) {
      for (size_t a = 0; a < b; ++a) {
        const AxisSet left = (axes(factors[a]) | axes(factors[b])) & ~summed_by(a, b);
        best = std::min(best, {std::popcount(left), a, b});
      }
    }
    const auto [left, a, b] = best;
    const AxisSet summed = summed_by(a, b);
    const AxisSet shared = axes(factors[a]) & axes(factors[b]);
    const auto alone = [&](NodeId id) { return graph_.sum(id, summed & axes(id) & ~shared); };
    factors[a] =
        graph_.sum(graph_.map(P::Mul, {alone(factors[a]), alone(factors[b])}), summed & shared);
    factors.erase(factors.begin() + static_cast<ptrdiff_t>(b));
  }

  Definition& definition_;
  Graph& graph_;
  Replacements done_;
};

}  // namespace

NodeId with_plain_contractions(Definition& definition, NodeId root) {
  return definition.keeps_forward_whole ? root : Products(definition).visit(root);
}

}  // namespace halograd::internal
