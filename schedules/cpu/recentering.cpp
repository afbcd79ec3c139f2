#include "schedules/cpu/recentering.h"

#include <algorithm>
#include <limits>

#include "ops/math/vector_math.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// The x - center of a sum of it, of its square or of its exponential.
NodeId offset_in(const Graph& graph, NodeId sum) {
  if (graph[sum].primitive() != P::Add || graph[sum].type != ValueType::Real) return kNone;
  const NodeId id = graph[sum].args[0];
  const Node term = graph[id];
  const bool is_square = is_map(term, P::Mul) && term.args[0] == term.args[1];
  const NodeId offset = is_square || is_function(term, Math::exp) ? term.args[0] : id;
  return is_map(graph[offset], P::Sub) ? offset : kNone;
}

/// Whether the stage's sums about the center in `offset` can start from the reduction `source`.
bool follows_from(const Graph& graph, const Stage& stage, NodeId offset, NodeId source) {
  const NodeId center = graph[offset].args[1];
  if (graph[source].args[0] != graph[offset].args[0] || graph[center].axes != stage.axes)
    return false;
  const auto count_terms = [&](auto test) {
    return std::ranges::count_if(stage.nodes, [&](NodeId id) { return test(graph[id].args[0]); });
  };
  const auto exponentials =
      count_terms([&](NodeId id) { return is_function(graph[id], Math::exp); });
  if (graph[source].primitive() == P::Max) {
    // The center must be known as soon as the first stage is.
    return exponentials == std::ssize(stage.nodes) &&
           std::ranges::all_of(graph.reachable({center}), [&](NodeId id) {
             return !graph[id].is<ir::Reduce>() || id == source;
           });
  }
  // A square is moved with the help of the plain sum.
  return graph[source].primitive() == P::Add && exponentials == 0 &&
         count_terms([&](NodeId id) { return id == offset; }) == 1 &&
         is_map(graph[center], P::Div) && graph[center].args[0] == source &&
         graph[graph[center].args[1]].uniform;
}

/// The parts `begin` to `end` of `func`.
Func some_parts(const Func& func, size_t begin, size_t end) {
  const std::vector<Expr> all = parts(func(func.args()));
  Func some("some_parts");
  some(func.args()) = Halide::Tuple(std::vector(all.data() + begin, all.data() + end));
  return some;
}

}  // namespace

std::optional<Recentering> Recentering::find(Lowering& lowering, const Stage& first,
                                             const std::vector<Stage>& stages) {
  const Graph& graph = lowering.graph();
  if (!lowering.real().is_float()) return {};
  for (const Stage* second = &first + 1; second != stages.data() + stages.size(); ++second) {
    if (second->kind != Stage::Kind::Reduce || second->axes != first.axes ||
        second->over != first.over) {
      continue;
    }
    const NodeId offset = offset_in(graph, second->nodes[0]);
    const auto shares = [&](NodeId sum) { return offset_in(graph, sum) == offset; };
    if (offset == kNone || !std::ranges::all_of(second->nodes, shares)) return {};
    for (size_t source = 0; source < first.nodes.size(); ++source) {
      if (follows_from(graph, *second, offset, first.nodes[source]))
        return Recentering(lowering, first, *second, offset, source);
    }
    break;
  }
  return {};
}

Stage Recentering::about_pivot(const Func& first, const Expr& count) {
  const Halide::Type real = lowering_->real();
  const std::vector<Var> args = first.args();
  const Expr own = parts(first(args))[source_];
  count_ = cast(real, count);
  if (lowering_->graph()[first_->nodes[source_]].primitive() == P::Add) {
    pivot_(args) = own / count_;
  } else {
    // A block of minus infinity adds nothing, while infinity minus itself would be NaN.
    const double largest =
        real.bits() == 32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    pivot_(args) =
        FloatPolicy::maximum(FloatPolicy::minimum(own, FloatPolicy::constant(real, largest)),
                             FloatPolicy::constant(real, -largest));
  }
  const NodeId x = lowering_->graph()[offset_].args[0];
  lowering_->provide(offset_, [this, x](Point point) {
    std::vector<Expr> at = as_exprs(pivot_.args());
    std::ranges::copy(point.along(first_->axes), at.begin());
    return lowering_->value(x, point) - pivot_(at);
  });
  return *second_;
}

Func Recentering::joined_partials(const Func& first, const Func& second) const {
  const std::vector<Var> args = pivot_.args();
  Func all("partials");
  all(args) =
      Halide::Tuple(joined(joined(parts(first(args)), parts(second(args))), {Expr(pivot_(args))}));
  return all;
}

std::vector<Expr> Recentering::moved(const std::vector<Expr>& sums, const Expr& shift) const {
  const Graph& graph = lowering_->graph();
  const auto term = [&](NodeId sum) { return graph[sum].args[0]; };
  const auto plain = std::ranges::find(second_->nodes, offset_, term) - second_->nodes.begin();
  std::vector<Expr> results;
  for (size_t part = 0; part < sums.size(); ++part) {
    const Node node = graph[term(second_->nodes[part])];
    if (is_function(node, Math::exp)) {
      results.push_back(sums[part] * vector_exp(lowering_->policy(), shift));
    } else if (is_map(node, P::Mul)) {
      results.push_back(sums[part] + shift * (sums[plain] + sums[plain] + count_ * shift));
    } else {
      results.push_back(sums[part] + count_ * shift);
    }
  }
  return results;
}

void Recentering::provide_totals(const Func& partials, const std::vector<Expr>& counts) {
  const size_t firsts = first_->nodes.size();
  lowering_->provide(
      first_->nodes,
      Accumulator(*lowering_, *first_).total(some_parts(partials, 0, firsts), counts));
  const std::vector<NodeId> operands = lowering_->graph()[offset_].args;
  lowering_->provide(offset_, [lowering = lowering_, operands](Point point) {
    return lowering->value(operands[0], point) - lowering->value(operands[1], point);
  });

  // The totals read whole vectors, which may overhang.
  Point point = Lowering::point(first_->axes);
  if (first_->axes != 0) {
    const int loop = members(first_->axes)[0];
    point.guard = Lowering::var(loop) < lowering_->extent(loop);
    point.guarded = axis_bit(loop);
  }
  const std::vector<Expr> all = parts(partials(partials.args()));
  Func about_center("about_center");
  about_center(partials.args()) = Halide::Tuple(
      moved({all.data() + firsts, &all.back()}, all.back() - lowering_->value(operands[1], point)));
  lowering_->provide(second_->nodes, Accumulator(*lowering_, *second_).total(about_center, counts));
}

}  // namespace halograd::internal
