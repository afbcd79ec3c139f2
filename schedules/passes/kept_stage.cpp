#include "schedules/passes/kept_stage.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.

/// Halide's own function for this would declare the argument a second time.
Halide::Expr context() { return Variable::make(Halide::Handle(), "__user_context"); }

constexpr const char* kAddress = "address_of_what_is_kept";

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
    const Halide::Expr start =
        Halide::reinterpret<uint64_t>(Variable::make(Halide::Handle(), stage->name));
    const Stmt body = LetStmt::make(kAddress, Halide::cast<int64_t>(start), mutate(stage->body));
    return Allocate::make(stage->name, stage->type, Halide::MemoryType::Heap, stage->extents,
                          stage->condition, body, memory, "", stage->padding);
  }

  Halide::Expr visit(const Call* call) override {
    return call->name == kAddress ? Variable::make(call->type, kAddress) : IRMutator::visit(call);
  }

  Stmt visit(const ProducerConsumer* stage) override {
    if (!stage->is_producer || !stage->name.starts_with(kKeptStage)) return IRMutator::visit(stage);
    const Halide::Expr is_kept =
        Call::make(Halide::Int(32), "hg_hook_is_kept", {context()}, Call::Extern);
    return IfThenElse::make(is_kept == 0, stage);
  }
};

}  // namespace

Halide::Expr kept_address() { return Call::make(Halide::Int(64), kAddress, {}, Call::PureExtern); }

void keep_stage(Halide::Pipeline& pipeline) { pipeline.add_custom_lowering_pass(new KeepStage); }

}  // namespace halograd::internal
