#include <bit>

#include "ops/ir/graph.h"
#include "schedules/passes/gpu_passes.h"
#include "schedules/passes/markers.h"

namespace halograd::internal::gpu {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;

Expr renamed(const Call& call, const std::string& name) {
  return Call::make(call.type, name, call.args, Call::PureExtern);
}

/// The f64 functions that the C library computes on the CPU. See ops/math/functions.cpp.
bool is_from_libm(const Call& call) {
  return call.call_type == Call::PureExtern && call.type == Halide::Float(64) &&
         call.name.find_first_of("_.") == std::string::npos;
}

/// Mutates device code only.
class Backend : public IRMutator {
 protected:
  using IRMutator::visit;

  Stmt visit(const For* loop) override {
    const ScopedValue<bool> inside(on_device_, on_device_ || is_gpu(loop->for_type));
    if (loop->for_type == ForType::GPUThread) threads_ = as_const_int(loop->extent).value_or(0);
    return IRMutator::visit(loop);
  }

  Expr visit(const Call* original) override {
    if (original->name == kOpaque) return mutate(original->args[0]);
    Expr mutated = IRMutator::visit(original);
    if (!on_device_) return mutated;
    // Halide leaves out the fence where it sees no need, and misses some.
    if (original->is_intrinsic(Call::gpu_thread_barrier))
      return Call::make(original->type, original->name, {3}, original->call_type);
    return fitted(*mutated.as<Call>());
  }

  // Halide has one array for the whole block, and would give each thread a copy of it.
  Stmt visit(const Allocate* allocate) override {
    if (!allocate->name.starts_with(kPrivatePrefix)) return IRMutator::visit(allocate);
    private_size_ = allocate->constant_allocation_size();
    const Stmt body = mutate(allocate->body);
    return Allocate::make(allocate->name, allocate->type, allocate->memory_type, {own_size()},
                          allocate->condition, body);
  }

  Expr visit(const Load* load) override {
    if (!load->name.starts_with(kPrivatePrefix)) return IRMutator::visit(load);
    return Load::make(load->type, load->name, mutate(load->index) & (own_size() - 1), {}, {},
                      load->predicate, {});
  }

  Stmt visit(const Store* store) override {
    const auto* call = store->value.as<Call>();
    if (call != nullptr && (call->name == kAtomicAdd || call->name == kAtomicMax)) {
      const std::string name = unique_name("term");
      const Expr term = Variable::make(call->type, name);
      return LetStmt::make(name, mutate(call->args[0]), atomic(*store, call->name, term));
    }
    if (!store->name.starts_with(kPrivatePrefix)) return IRMutator::visit(store);
    return Store::make(store->name, mutate(store->value), mutate(store->index) & (own_size() - 1),
                       {}, store->predicate, {});
  }

  [[nodiscard]] virtual Expr fitted(const Call& call) const = 0;
  [[nodiscard]] virtual Stmt atomic(const Store& store, const std::string& name,
                                    const Expr& term) const = 0;
  [[nodiscard]] bool on_device() const { return on_device_; }

 private:
  [[nodiscard]] int own_size() const { return static_cast<int>(private_size_ / threads_); }

  bool on_device_ = false;
  int64_t threads_ = 0;
  int64_t private_size_ = 0;
};

/// NaN wins. The back end loops on an exchange for this, but has an instruction for integers.
Expr largest(const Expr& a, const Expr& b) {
  if (!a.type().is_float()) return max(a, b);
  const auto strictly = [](Call::IntrinsicOp test, const Expr& x, const Expr& y) {
    return Call::make(Halide::Bool(), test, {x, y}, Call::PureIntrinsic);
  };
  return select(strictly(Call::strict_lt, b, a) || !strictly(Call::strict_eq, a, a), a, b);
}

class Cuda : public Backend {
 protected:
  /// The back end would fuse products into sums, and approximate quotients and roots.
  [[nodiscard]] Expr fitted(const Call& call) const override {
    const std::string width = call.type.bits() == 32 ? ".f" : ".d";
    if (call.is_intrinsic(Call::strict_mul)) return renamed(call, "llvm.nvvm.mul.rn" + width);
    if (call.is_intrinsic(Call::strict_div)) return renamed(call, "llvm.nvvm.div.rn" + width);
    if (call.name.starts_with("sqrt_f")) return renamed(call, "llvm.nvvm.sqrt.rn" + width);
    if (call.name == kFromHalf) return renamed(call, "llvm.convert.from.fp16.f32");
    if (call.name == kToHalf) return renamed(call, "llvm.convert.to.fp16.f32");
    return is_from_libm(call) ? renamed(call, "__nv_" + call.name) : &call;
  }

  [[nodiscard]] Stmt atomic(const Store& store, const std::string& name,
                            const Expr& term) const override {
    const Expr before =
        Load::make(term.type(), store.name, store.index, {}, store.param, store.predicate, {});
    const Expr after = name == kAtomicAdd ? before + term : largest(before, term);
    return Atomic::make(
        store.name, "",
        Store::make(store.name, after, store.index, store.param, store.predicate, {}));
  }
};

class OpenCl : public Backend {
 protected:
  using Backend::visit;

  /// The back end prints an f64 constant with the digits of an f32.
  Expr visit(const FloatImm* constant) override {
    if (!on_device() || constant->type.bits() != 64) return constant;
    return Reinterpret::make(constant->type, Expr(std::bit_cast<uint64_t>(constant->value)));
  }

  [[nodiscard]] Expr fitted(const Call& call) const override {
    return call.name.starts_with("llvm.fma.") ? renamed(call, "fma") : &call;
  }

  [[nodiscard]] Stmt atomic(const Store& store, const std::string& name,
                            const Expr& term) const override {
    const std::string type = term.type().is_float() ? "_f" : "_i";
    const Expr update = Call::make(term.type(), name + type + std::to_string(term.type().bits()),
                                   {term}, Call::Extern);
    return Store::make(store.name, update, store.index, store.param, store.predicate, {});
  }
};

}  // namespace

Stmt fit_to_backend(const Stmt& body, bool is_cuda) {
  return is_cuda ? Cuda().mutate(body) : OpenCl().mutate(body);
}

}  // namespace halograd::internal::gpu
