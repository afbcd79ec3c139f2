#include "schedules/lowering/stages.h"

#include <algorithm>
#include <bit>

#include "schedules/passes/markers.h"

namespace halograd::internal {
namespace {

using Halide::cast;
using Halide::Partition;
using Halide::TailStrategy;
using P = Primitive;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr fold(P primitive, const Expr& a, const Expr& b) {
  if (primitive == P::Add) return wrapping(a, b, std::plus());
  if (primitive == P::Mul) return wrapping(a, b, std::multiplies());
  return primitive == P::Min ? FloatPolicy::minimum(a, b) : FloatPolicy::maximum(a, b);
}

/// Rows of several tables, as in message passing. They are short, and a masked store is slow.
bool looks_up_rows(const KernelGraph& kernel) {
  return kernel.kernel.lookups == 0 &&
         std::ranges::count_if(kernel.nodes_of<ir::Gather>(), [&](NodeId id) {
           return reads_data(kernel.graph, kernel.graph[id].args[1]);
         }) > 1;
}

class StageFinder {
 public:
  explicit StageFinder(const KernelGraph& kernel) : graph_(kernel.graph) {
    for (size_t buffer = 0; buffer < kernel.values.size(); ++buffer) {
      most_loops_ = std::max(most_loops_, std::popcount(kernel.loops_of(static_cast<int>(buffer))));
    }
    for (size_t buffer = 0; buffer < kernel.values.size(); ++buffer) {
      if (kernel.values[buffer] == kNone) continue;
      visit(kernel.values[buffer], kernel.loops_of(static_cast<int>(buffer)));
    }
  }

  [[nodiscard]] std::vector<Stage> stages() const {
    std::map<std::tuple<int, Stage::Kind, AxisSet, AxisSet>, std::vector<NodeId>> groups;
    std::vector<int> depth(graph_.nodes().size());
    for (NodeId id = 0; id < static_cast<NodeId>(depth.size()); ++id) {
      const Node node = graph_[id];
      for (const NodeId arg : node.args) depth[id] = std::max(depth[id], depth[arg]);
      if (!stored_.contains(id)) continue;
      // Reductions take round depths, so that an invariant does not part two siblings.
      const bool reduces = node.is<ir::Reduce>();
      depth[id] = reduces ? (depth[id] / kStride + 1) * kStride : depth[id] + 1;
      const bool maps = !reduces && !node.is<ir::Adjoint>();
      const Stage::Kind kind = maps      ? Stage::Kind::Map
                               : reduces ? Stage::Kind::Reduce
                                         : Stage::Kind::Adjoint;
      groups[{depth[id], kind, node.axes, maps ? 0 : node.over}].push_back(id);
    }
    std::vector<Stage> found;
    found.reserve(groups.size());
    for (const auto& [key, nodes] : groups) {
      found.push_back({std::get<1>(key), std::get<2>(key), std::get<3>(key), nodes});
    }
    return found;
  }

 private:
  static constexpr int kStride = 1024;

  [[nodiscard]] bool is_costly(NodeId id) {
    if (const auto known = costly_.find(id); known != costly_.end()) return known->second;
    const Node node = graph_[id];
    const auto costly_arg = [&](NodeId arg) { return is_costly(arg); };
    return costly_[id] =
               node.is<ir::Gather>() || is_slow(node) ||
               (node.is<ir::Map>() && std::any_of(node.args.begin(), node.args.end(), costly_arg));
  }

  /// `loops` are those of the stage that uses the node; 0 where nothing may be hoisted.
  void visit(NodeId id, AxisSet loops) {
    if (!visited_.emplace(id, loops).second) return;
    const Node node = graph_[id];
    if (node.is<ir::Scatter>()) {
      loops = (node.axes & ~node.over) | summed_axes(graph_, node);
    } else if (node.is<ir::Reduce, ir::Adjoint>()) {
      stored_.insert(id);
      loops = node.is<ir::Reduce>() ? node.axes | node.over : 0;
    } else if (loops != 0 && node.axes != loops && std::popcount(node.axes) <= most_loops_ &&
               is_costly(id)) {
      stored_.insert(id);
      loops = node.axes;
    }
    for (size_t i = 0; i < node.args.size(); ++i) {
      visit(node.args[i], node.is<ir::Gather>() && i == 0 ? 0 : loops);
    }
  }

  const Graph& graph_;
  std::set<std::pair<NodeId, AxisSet>> visited_;
  std::set<NodeId> stored_;
  std::map<NodeId, bool> costly_;
  int most_loops_ = 0;  ///< What has more loops than any tensor is too large to store.
};

}  // namespace

std::vector<Stage> find_stages(const KernelGraph& kernel) { return StageFinder(kernel).stages(); }

std::vector<NodeId> Accumulator::keys() const {
  std::vector<NodeId> found;
  for (const NodeId id : stage_.nodes) {
    const Node node = lowering_.graph()[id];
    if (node.primitive() == P::AtMax && std::count(found.begin(), found.end(), node.args[0]) == 0) {
      found.push_back(node.args[0]);
    }
  }
  return found;
}

Halide::Tuple Accumulator::start(Point first) const {
  const auto lowest = [&](NodeId id) {
    return FloatPolicy::constant(lowering_.value(id, first).type(), -kInfinity);
  };
  std::vector<Expr> values;
  for (const NodeId id : stage_.nodes) {
    const Node node = lowering_.graph()[id];
    const Halide::Type type = node.type == ValueType::Real ? lowering_.real() : Halide::Int(64);
    if (node.primitive() == P::Add || node.primitive() == P::Mul) {
      values.push_back(cast(type, node.primitive() == P::Add ? 0 : 1));
    } else if (node.primitive() == P::Min) {
      values.push_back(
          FloatPolicy::constant(lowering_.value(node.args[0], first).type(), kInfinity));
    } else if (node.args[0] == node.args.back()) {
      values.push_back(lowest(node.args[0]));
    } else {
      values.push_back(lowering_.value(node.args[1], first));
    }
  }
  for (const NodeId key : keys()) values.push_back(lowest(key));
  return Halide::Tuple(values);
}

Halide::Tuple Accumulator::step(const Halide::FuncRef& running, Point point, int width) const {
  const std::vector<Expr> before = parts(running);
  std::vector<Expr> after = before;
  std::map<NodeId, Expr> wins;
  size_t part = stage_.nodes.size();
  for (const NodeId key : keys()) {
    const Expr term = lowering_.value(key, point);
    wins[key] = before[part] < term || FloatPolicy::is_nan(term);
    after[part] = select(wins[key], term, before[part]);
    ++part;
  }
  for (part = 0; part < stage_.nodes.size(); ++part) {
    const Node node = lowering_.graph()[stage_.nodes[part]];
    if (node.primitive() == P::Add) {
      // rfactor() must see a plain sum.
      after[part] = lowering_.kernel().own_schedule != nullptr
                        ? before[part] + lowering_.value(node.args[0], point)
                        : lowering_.added(node.args[0], before[part], point);
    } else if (node.primitive() != P::AtMax) {
      after[part] =
          fold(node.primitive(), cast(before[part].type(), lowering_.value(node.args[0], point)),
               before[part]);
    } else {
      after[part] = select(wins[node.args[0]], lowering_.value(node.args[1], point), before[part]);
    }
    if ((point.guarded & stage_.over) != 0)
      after[part] = select(point.guard, after[part], before[part]);
  }
  after[0] = with_prefetches(lowering_, stage_.prefetches, point, width, after[0]);
  return Halide::Tuple(after);
}

std::vector<Expr> Accumulator::combine(const std::vector<Expr>& a,
                                       const std::vector<Expr>& b) const {
  std::vector<Expr> combined;
  combined.reserve(stage_.nodes.size());
  for (size_t part = 0; part < stage_.nodes.size(); ++part) {
    combined.push_back(fold(lowering_.graph()[stage_.nodes[part]].primitive(), a[part], b[part]));
  }
  return combined;
}

std::pair<Func, Func> Accumulator::wide_and_total(const Func& partials,
                                                  const std::vector<Expr>& extents) const {
  const auto widened = [](std::vector<Expr> values) {
    for (Expr& value : values) value = cast(value.type().with_bits(64), value);
    return values;
  };
  Halide::Region region;
  for (const Expr& extent : extents) region.emplace_back(0, extent);
  const Halide::RDom blocks(region);
  const std::vector<Var> args = Lowering::vars(stage_.axes);
  std::vector<Expr> at = as_exprs(args);
  for (int dim = 0; dim < blocks.dimensions(); ++dim) at.push_back(blocks[dim]);

  Func wide("wide_total");
  wide(args) =
      Halide::Tuple(widened(start(Lowering::point(stage_.axes | stage_.over)).as_vector()));
  wide(args) = Halide::Tuple(combine(parts(wide(args)), widened(parts(partials(at)))));
  std::vector<Expr> narrowed = parts(wide(args));
  for (size_t part = 0; part < narrowed.size(); ++part) {
    narrowed[part] = cast(partials.types()[part], narrowed[part]);
  }
  Func result("total");
  result(args) = Halide::Tuple(narrowed);
  return {wide, result};
}

Func Accumulator::total(const Func& partials, const std::vector<Expr>& extents) const {
  auto [wide, result] = wide_and_total(partials, extents);
  const std::vector<Var> args = Lowering::vars(stage_.axes);
  lowering_.compute_whole(result, stage_.axes);
  if (!args.empty()) {
    const int width = lowering_.knobs().lanes;
    spread_planes(lowering_, result, stage_.axes, width);
    wide.compute_at(result, vector_loop()).bound_extent(args[0], width).vectorize(args[0]);
    wide.update().vectorize(args[0]);
  }
  return result;
}

Func reduce_in_order(Lowering& lowering, const Stage& stage, Point point) {
  return reduce_in_order(lowering, stage, std::move(point), Lowering::vars(stage.axes));
}

Func reduce_in_order(Lowering& lowering, const Stage& stage, Point point,
                     const std::vector<Var>& args) {
  Point first = point;
  Halide::Region region;
  for (const int loop : members(stage.over)) region.emplace_back(0, lowering.extent(loop));
  Halide::RDom terms(region);
  int dim = 0;
  for (const int loop : members(stage.over)) {
    first.at[loop] = 0;
    point.at[loop] = terms[dim++];
  }
  const Accumulator accumulator(lowering, stage);
  Func running("running");
  running(args) = accumulator.start(first);
  if (lowering.kernel().repairs) {
    const NodeId is_needed = lowering.graph()[lowering.kernel().values.back()].args[0];
    terms.where(strict(lowering.value(is_needed, first)));
    terms.where(!Halide::is_nan(running(args)));
  }
  running(args) = accumulator.step(running(args), point);
  return running;
}

Expr empty_scatter(const Node& node, Halide::Type type) {
  const double least = node.type == ValueType::Real ? -kInfinity : -1;
  return FloatPolicy::constant(type, node.primitive() == P::Add ? 0 : least);
}

bool has_many_selects(const KernelGraph& kernel) {
  constexpr int kMany = 6;
  return std::ranges::count_if(kernel.graph.nodes(), [&](const Node& node) {
           return is_map(node, P::Select) && contains(kernel.graph[node.args[0]].axes, 0);
         }) >= kMany;
}

Var vector_loop() { return {"vector"}; }

void fuse_into_tasks(Halide::Stage stage, const std::vector<Var>& loops, const Var& task) {
  stage.rename(loops[0], task);
  for (size_t outer = 1; outer < loops.size(); ++outer) stage.fuse(task, loops[outer], task);
  stage.parallel(task).partition(task, Partition::Never);
}

void vectorize_and_spread(const Lowering& lowering, Func func, AxisSet loops, int width,
                          bool split_off_edges) {
  if (loops == 0) return;
  const std::vector<int> order = members(loops);
  const Var lane("lane");
  const Var slab("slab");
  const Var row("row");
  const Var rows("rows");
  const Expr inner = max(lowering.extent(order[0]), 1);
  const int task_elements = lowering.knobs().task_elements;
  func.split(Lowering::var(order[0]), vector_loop(), lane, width, TailStrategy::GuardWithIf)
      .split(vector_loop(), slab, vector_loop(),
             max(1, ceil_div(ceil_div(inner, width), ceil_div(inner, task_elements))),
             TailStrategy::GuardWithIf)
      .vectorize(lane);
  std::vector<Var> outer{slab};
  if (order.size() > 1) {
    func.split(Lowering::var(order[1]), rows, row,
               max(1, min(task_elements / inner, lowering.extent(order[1]))),
               TailStrategy::GuardWithIf)
        .reorder(lane, vector_loop(), row, slab, rows);
    outer.push_back(rows);
    for (size_t loop = 2; loop < order.size(); ++loop) outer.push_back(Lowering::var(order[loop]));
  }
  fuse_into_tasks(func, outer, Var("task"));
  func.never_partition_all();
  if (split_off_edges) func.partition(vector_loop(), Partition::Auto);
}

void spread_planes(const Lowering& lowering, Func func, AxisSet loops, int width) {
  const std::vector<Var> vars = Lowering::vars(loops);
  if (vars.size() <= 2) return vectorize_and_spread(lowering, func, loops, width);
  const Var lane("lane");
  func.split(vars[0], vector_loop(), lane, width, TailStrategy::GuardWithIf).vectorize(lane);
  std::vector<Var> tasks{vars[2]};
  if (vars.size() > 3) tasks.push_back(vars.back());
  if (vars.size() > 4) {
    const std::vector<Var> order = joined(std::vector(vars.begin() + 3, vars.end() - 1), tasks);
    func.reorder({order.begin(), order.end()});
  }
  fuse_into_tasks(func, tasks, Var("task"));
  func.never_partition_all();
}

Func define_map_stage(Lowering& lowering, const Stage& stage) {
  Point point = Lowering::point(stage.axes);
  std::vector<Expr> values;
  values.reserve(stage.nodes.size());
  for (const NodeId id : stage.nodes) values.push_back(lowering.value(id, point));
  Func invariant("invariant");
  invariant(Lowering::vars(stage.axes)) = Halide::Tuple(values);
  lowering.provide(stage.nodes, invariant);
  return invariant;
}

void compute_up_front(Lowering& lowering, const Stage& stage) {
  if (stage.kind == Stage::Kind::Adjoint) {
    for (const NodeId id : stage.nodes) provide_adjoint(lowering, id);
    return;
  }
  Func invariant = define_map_stage(lowering, stage);
  lowering.compute_whole(invariant, stage.axes);
  invariant.never_partition_all();
  if (contains(stage.axes, 0)) {
    vectorize_and_spread(lowering, invariant, stage.axes, lowering.knobs().lanes);
  }
}

void write_outputs(Lowering& lowering) {
  const Knobs& knobs = lowering.knobs();
  const std::vector<std::vector<int>> groups = lowering.kernel().output_groups();
  for (const std::vector<int>& group : groups) {
    const AxisSet loops = lowering.kernel().loops_of(group[0]);
    const bool is_main = &group == &groups[0] && !looks_up_rows(lowering.kernel());
    int width = knobs.lanes * (is_main ? knobs.elementwise_vectors : 1);
    // Bytes would fill only a fraction of a vector.
    if (is_main && !lowering.usual_dtypes().empty()) width = std::min(2 * width, kSplatLength);
    vectorize_and_spread(lowering, lowering.define_output(group), loops, width);
  }
}

}  // namespace halograd::internal
