// The lowering passes of kernels that only the runtime's planner calls.
#include "schedules/passes/let_tracker.h"
#include "schedules/passes/markers.h"
#include "schedules/passes/passes.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;

/// Drops the checks that the planner has made, and has the rest return their code with no message.
/// Those of bounds cannot see through our schedules' guards and tables, so they may be dropped too.
class TrimChecks : public IRMutator {
 public:
  explicit TrimChecks(bool keep_bounds) : keep_bounds_(keep_bounds) {}

 protected:
  using IRMutator::visit;

  Stmt visit(const AssertStmt* check) override {
    Expr message = check->message;
    while (const auto* let = message.as<Let>()) message = let->body;
    const auto* error = message.as<Call>();
    if (error == nullptr) return check;
    if (error->name == "halide_error_requirement_failed") {
      return AssertStmt::make(check->condition, halide_error_code_requirement_failed);
    }
    static const std::set<std::string> kPlanners = {
        "halide_error_bad_type",
        "halide_error_bad_dimensions",
        "halide_error_constraint_violated",
        "halide_error_buffer_argument_is_null",
        "halide_error_host_is_null",
        "halide_error_device_dirty_with_no_device_support"};
    if (!keep_bounds_ || kPlanners.contains(error->name)) return Evaluate::make(0);
    return AssertStmt::make(check->condition, halide_error_code_access_out_of_bounds);
  }

  Stmt visit(const LetStmt* let) override {
    Stmt body = mutate(let->body);
    if (is_pure(let->value) && !stmt_uses_var(body, let->name)) return body;
    return LetStmt::make(let->name, let->value, body);
  }

 private:
  bool keep_bounds_;
};

/// Makes vector loads dense where the stride is either 1, or 0 over repeated values, and takes the
/// masks off whole vectors.
class DensifyAccesses : public LetTracker {
 public:
  DensifyAccesses(std::set<std::string> strides, bool unmasks_stores)
      : strides_(std::move(strides)), unmasks_stores_(unmasks_stores) {}

 protected:
  using LetTracker::visit;

  [[nodiscard]] bool is_opaque(const std::string& name) const override {
    return strides_.contains(name);
  }

  Expr visit(const Load* load) override {
    Expr index = mutate(load->index);
    if (const auto* ramp = resolve(index).as<Ramp>(); ramp != nullptr && is_splat(ramp->stride)) {
      index = Ramp::make(ramp->base, make_one(ramp->base.type()), ramp->lanes);
    }
    const auto with_predicate = [&](const Expr& predicate) {
      return Load::make(load->type, load->name, index, load->image, load->param, predicate,
                        ModulusRemainder());
    };
    const Expr predicate = mutate(load->predicate);
    if (index.same_as(load->index) && is_const_one(predicate)) return load;
    const Expr whole = all_lanes_on(predicate);
    if (!whole.defined()) return with_predicate(predicate);
    // Masked loads are slow even where the target has them, so whole vectors go around them.
    return Call::make(
        load->type, Call::if_then_else,
        {whole, with_predicate(const_true(load->type.lanes())), with_predicate(predicate)},
        Call::PureIntrinsic);
  }

  Stmt visit(const Store* store) override {
    const Expr whole = all_lanes_on(store->predicate);
    const auto* ramp = resolve(store->index).as<Ramp>();
    if (!unmasks_stores_ || !whole.defined() || ramp == nullptr || !is_const_one(ramp->stride)) {
      return IRMutator::visit(store);
    }
    const std::string name = store->name + ".stored";
    const auto with_predicate = [&](const Expr& predicate) {
      return Store::make(store->name, Variable::make(store->value.type(), name),
                         mutate(store->index), store->param, predicate, store->alignment);
    };
    return LetStmt::make(name, mutate(store->value),
                         IfThenElse::make(whole, with_predicate(const_true(ramp->lanes)),
                                          with_predicate(mutate(store->predicate))));
  }

 private:
  /// For a predicate of the form `ramp < limit`, whether its last lane holds.
  [[nodiscard]] Expr all_lanes_on(const Expr& predicate) const {
    const std::optional<Prefix> prefix = as_prefix(predicate);
    return prefix ? prefix->first + (predicate.type().lanes() - 1) < prefix->limit : Expr();
  }

  [[nodiscard]] bool is_splat(const Expr& stride) const {
    const Expr resolved = resolve(stride);
    if (const auto* widened = resolved.as<Cast>()) return is_splat(widened->value);
    const auto* variable = resolved.as<Variable>();
    return variable != nullptr && strides_.contains(variable->name);
  }

  std::set<std::string> strides_;
  bool unmasks_stores_;
};

/// Adds the terms of an index in 64 bits, so that LLVM can fold the invariant ones into a pointer.
class WidenIndexTerms : public IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Cast* widened) override {
    const auto* sum = widened->value.as<Add>();
    if (widened->type != Halide::Int(64) || sum == nullptr || sum->type != Halide::Int(32)) {
      return IRMutator::visit(widened);
    }
    return mutate(Cast::make(widened->type, sum->a)) + mutate(Cast::make(widened->type, sum->b));
  }
};

/// A clamped index reads position 0 even of a stage that is empty. The simplifier may have taken a
/// dropped check to mean that none is, and then has undone the padding of its storage.
class AllocateAtLeastOne : public IRMutator {
 protected:
  using IRMutator::visit;

  Stmt visit(const Allocate* allocate) override {
    std::vector<Expr> extents = allocate->extents;
    for (Expr& extent : extents) {
      if (!is_const(extent)) extent = simplify(max(extent, 1));
    }
    return Allocate::make(allocate->name, allocate->type, allocate->memory_type, extents,
                          allocate->condition, mutate(allocate->body), allocate->new_expr,
                          allocate->free_function, allocate->padding);
  }
};

class AskContextForThreads : public IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name != kThreadCount) return IRMutator::visit(call);
    return Call::make(call->type, "hg_hook_threads", {Halide::user_context_value()}, Call::Extern);
  }
};

/// Halide's prefetch is non-temporal, so on Intel a second pass over a row would go to memory
/// again.
class PrefetchIntoAllCaches : public IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    // Those of `after_prefetch` have a whole address and no offset.
    if (!call->is_intrinsic(Call::prefetch) || !is_const_zero(call->args[1])) {
      return IRMutator::visit(call);
    }
    constexpr int kRead = 0;
    constexpr int kAllLevels = 3;
    constexpr int kData = 1;
    const Expr hint = Call::make(Halide::Int(32), "llvm.prefetch.p0",
                                 {mutate(call->args[0]), kRead, kAllLevels, kData}, Call::Extern);
    return Call::make(call->type, Call::return_second, {hint, make_zero(call->type)},
                      Call::PureIntrinsic);
  }
};

}  // namespace

void trust_planner(Halide::Pipeline& pipeline, const Halide::Target& target,
                   const std::set<std::string>& splat_strides, bool keep_bounds_checks) {
  // AVX2's masked store takes dozens of cycles on AMD, and NEON has none.
  const bool unmasks_stores = !target.has_gpu_feature() && target.natural_vector_size<float>() < 16;
  if (!keep_bounds_checks) promise_reads_in_bounds(pipeline);
  pipeline.add_custom_lowering_pass(new TrimChecks(keep_bounds_checks));
  pipeline.add_custom_lowering_pass(new AllocateAtLeastOne);
  pipeline.add_custom_lowering_pass(new AskContextForThreads);
  pipeline.add_custom_lowering_pass(new WidenIndexTerms);
  pipeline.add_custom_lowering_pass(new DensifyAccesses(splat_strides, unmasks_stores));
  pipeline.add_custom_lowering_pass(new PrefetchIntoAllCaches);
}

}  // namespace halograd::internal
