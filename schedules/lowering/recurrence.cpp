// One step of a recurrence. The previous states come back from the outputs that hold them.
#include <algorithm>
#include <bit>

#include "schedules/lowering/stages.h"

namespace halograd::internal {

void define_step(Lowering& lowering, const Func& output, Point point, const Expr& step) {
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<int> group = kernel.output_groups()[0];
  const std::vector<NodeId> states = kernel.nodes_of<ir::Recurrence>();
  const Node node = kernel.graph[states[0]];
  const ir::Recurrence kind = node.as<ir::Recurrence>();
  const int along = std::countr_zero(node.over);
  const auto position = [&](const Expr& number) {
    return kind.reversed ? lowering.extent(along) - 1 - number : number;
  };
  Point before = point;
  before.at[along] = position(max(step - 1, 0));
  point.at[along] = position(step);

  std::vector<Expr> arguments;
  arguments.reserve(node.args.size());
  for (const NodeId arg : node.args) arguments.push_back(lowering.value(arg, point));
  const std::vector<Expr> stored = parts(output(lowering.position(group[0], before)));
  for (const NodeId id : states) {
    const auto holder =
        std::ranges::find(group, id, [&](int buffer) { return kernel.values[buffer]; });
    Expr& previous = arguments[kernel.graph[id].as<ir::Recurrence>().state];
    previous = select(step == 0, previous, stored[holder - group.begin()]);
  }
  for (const NodeId id : kernel.nodes_of<ir::Argument>())
    point.memo[id] = arguments[kernel.graph[id].as<ir::Argument>().index];
  for (const NodeId id : states) {
    const NodeId next = kernel.graph[kind.body].args[kernel.graph[id].as<ir::Recurrence>().state];
    point.memo[id] = lowering.value(next, point);
  }
  std::vector<Expr> results = lowering.results(group, point);
  for (size_t at = 0; at < results.size(); ++at) {
    // Halide 21 unbinds the lets in a result that is wider than all it reads, so it reads itself.
    if (results[at].type() == Halide::Int(64))
      results[at] = select(step == lowering.extent(along), stored[at], results[at]);
  }
  output(lowering.position(group[0], point)) = Halide::Tuple(results);
}

}  // namespace halograd::internal
