// Gathers with index arithmetic are transposed by Halide's own autodiff.
//
// It sees nothing but the bare read, so none of its faults with floating-point operations can
// arise. Where it can invert the indices the result is a gather, and is inlined. Otherwise it is a
// scatter, which runs in parallel only along the axes that pass through unindexed.
#include "schedules/lowering/halide_adjoints.h"
#include "schedules/lowering/stages.h"

namespace halograd::internal {
namespace {

using Halide::Internal::Call;
using Halide::Internal::Function;

bool scatters(const Function& func) {
  for (int index = 0; index < std::ssize(func.updates()); ++index) {
    if (!func.update(index).schedule().rvars().empty()) return true;
    for (size_t dim = 0; dim < func.args().size(); ++dim) {
      if (!is_pure_arg(Func(func), index, dim)) return true;
    }
  }
  return false;
}

/// Inlines Funcs that start at zero and add one term to each point, as Halide cannot.
class InlineSums : public Halide::Internal::IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->call_type != Call::Halide) return IRMutator::visit(call);
    if (const auto so_far = running_.find(call->name); so_far != running_.end()) {
      return so_far->second;
    }
    const Function func(call->func);
    // Stages that already have a place all have their bounds fixed.
    if (scatters(func) || !func.schedule().bounds().empty()) return IRMutator::visit(call);
    Expr value = mutate(func.values()[0]);
    for (const Halide::Internal::Definition& update : func.updates()) {
      running_[call->name] = value;
      value = mutate(update.values()[0]);
    }
    running_.erase(call->name);
    std::map<std::string, Expr> arguments;
    for (size_t dim = 0; dim < call->args.size(); ++dim) {
      arguments[func.args()[dim]] = mutate(call->args[dim]);
    }
    return Halide::Internal::substitute(arguments, value);
  }

 private:
  std::map<std::string, Expr> running_;
};

void schedule_update(const Lowering& lowering, const Function& function, bool has_inner_loop) {
  Func func(function);
  const std::vector<Var> args = func.args();
  const int lanes = lowering.knobs().lanes;
  func.compute_root().parallel(args.back()).never_partition_all();
  if (has_inner_loop) func.vectorize(args[0], lanes, Halide::TailStrategy::GuardWithIf);
  for (int index = 0; index < func.num_update_definitions(); ++index) {
    Halide::Stage update = func.update(index);
    update.never_partition_all();
    if (args.size() > 1 && is_pure_arg(func, index, args.size() - 1)) {
      update.parallel(args.back());
    }
    if (!has_inner_loop || !is_pure_arg(func, index, 0)) continue;
    std::vector<Halide::VarOrRVar> order{args[0]};
    for (const Halide::RVar& scattered : func.rvars(index)) order.emplace_back(scattered);
    update.reorder(order).vectorize(args[0], lanes, Halide::TailStrategy::GuardWithIf);
  }
}

}  // namespace

void provide_adjoint(Lowering& lowering, NodeId adjoint, DeviceSchedule on_device) {
  const Graph& graph = lowering.graph();
  const Node node = graph[adjoint];
  AxisSet gathered_loops = node.axes & ~node.over;
  for (const auto& [loop, index] : indices_of(node)) gathered_loops |= graph[index].axes;

  Point point = Lowering::point(gathered_loops);
  Point read = point;
  for (const auto& [loop, index] : indices_of(node)) read.at[loop] = lowering.index(index, point);
  const std::vector<Var> args = Lowering::vars(gathered_loops);
  Func source("source");
  Func gathered("gathered");
  Func cotangent("cotangent");
  source(Lowering::vars(node.axes)) = FloatPolicy::constant(lowering.real(), 0);
  gathered(args) = source(read.along(node.axes));
  cotangent(args) = lowering.value(node.args[0], point);
  std::vector<Expr> extents;
  for (const int loop : members(gathered_loops)) extents.push_back(lowering.extent(loop));
  const Func gradient = halide_adjoint(gathered, cotangent, extents, source);

  for (const Function& func : functions_of(gradient)) {
    if (!scatters(func)) continue;
    if (on_device != nullptr) {
      on_device(lowering, Func(func));
    } else {
      schedule_update(lowering, func, contains(node.axes, 0));
    }
  }
  lowering.provide(adjoint, [gradient, loops = node.axes](const Point& at) {
    return InlineSums().mutate(gradient(at.along(loops)));
  });
}

}  // namespace halograd::internal
