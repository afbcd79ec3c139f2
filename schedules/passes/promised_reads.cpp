// Halide's simplifier takes its checks of bounds for facts, also those that are dropped later. A
// guarded tail seems to read too far, so its check is false, and from it would follow, say, that an
// extent is at least a vector long. A promise on each read makes those checks true.
#include <algorithm>

#include "schedules/passes/passes.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;
using Halide::Func;

bool is_whole(const Bound& bound) { return bound.min.defined() && bound.extent.defined(); }

class PromiseReads : public IRMutator {
 public:
  explicit PromiseReads(std::string reader) : reader_(std::move(reader)) {}

 protected:
  using IRMutator::visit;

  Expr visit(const Call* original) override {
    Expr mutated = IRMutator::visit(original);
    const Call& call = *mutated.as<Call>();
    const bool is_input = call.call_type == Call::Image && call.param.defined();
    if (!is_input && (call.call_type != Call::Halide || call.name == reader_)) return mutated;
    std::vector<Expr> args = call.args;
    for (size_t dim = 0; dim < args.size(); ++dim) {
      const Bound bound = bound_of(call, static_cast<int>(dim));
      if (is_whole(bound))
        args[dim] = promise_clamped(args[dim], bound.min, bound.min + bound.extent - 1);
    }
    return Call::make(call.type, call.name, args, call.call_type, call.func, call.value_index,
                      call.image, call.param);
  }

 private:
  static Bound bound_of(const Call& call, int dim) {
    if (call.param.defined())
      return {.min = call.param.min_constraint(dim), .extent = call.param.extent_constraint(dim)};
    const Function read(call.func);
    for (const Bound& bound : read.schedule().bounds()) {
      if (bound.var == read.args()[dim] && is_whole(bound)) return bound;
    }
    return {};
  }

  std::string reader_;
};

/// A clamped index reads position 0 even of a dimension that is empty.
void store_at_least_one(Function& function) {
  for (StorageDim& dim : function.schedule().storage_dims()) {
    for (const Bound& bound : function.schedule().bounds()) {
      if (bound.var == dim.var && is_whole(bound) && !is_const(bound.extent) &&
          !dim.bound.defined())
        dim.bound = max(bound.extent, 1);
    }
  }
}

}  // namespace

void promise_reads_in_bounds(const Halide::Pipeline& pipeline) {
  std::vector<Function> outputs;
  for (const Func& output : pipeline.outputs()) outputs.push_back(output.function());
  for (auto& [name, function] : build_environment(outputs)) {
    PromiseReads promises(name);
    function.mutate(&promises);
    if (std::ranges::count(outputs, name, &Function::name) == 0) store_at_least_one(function);
  }
}

}  // namespace halograd::internal
