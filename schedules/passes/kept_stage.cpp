#include "schedules/passes/kept_stage.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.

/// Halide's own function for this would declare the argument a second time.
Halide::Expr context() { return Variable::make(Halide::Handle(), "__user_context"); }

class KeepStage : public IRMutator {
 protected:
  using IRMutator::visit;

  Stmt visit(const Allocate* stage) override {
    if (!stage->name.starts_with(kKeptStage)) return IRMutator::visit(stage);
    Halide::Expr elements = make_one(Halide::UInt(64));
    for (const Halide::Expr& extent : stage->extents)
      elements *= Halide::cast<uint64_t>(max(extent, 1));
    const Halide::Expr bytes = (elements + stage->padding) * stage->type.bytes();
    const Halide::Expr memory =
        Call::make(Halide::Handle(), "hg_hook_keep", {context(), bytes}, Call::Extern);
    return Allocate::make(stage->name, stage->type, Halide::MemoryType::Heap, stage->extents,
                          stage->condition, mutate(stage->body), memory, "", stage->padding);
  }

  Stmt visit(const ProducerConsumer* stage) override {
    if (!stage->is_producer || !stage->name.starts_with(kKeptStage)) return IRMutator::visit(stage);
    const Halide::Expr is_kept =
        Call::make(Halide::Int(32), "hg_hook_is_kept", {context()}, Call::Extern);
    return IfThenElse::make(is_kept == 0, stage);
  }
};

}  // namespace

void keep_stage(Halide::Pipeline& pipeline) { pipeline.add_custom_lowering_pass(new KeepStage); }

}  // namespace halograd::internal
