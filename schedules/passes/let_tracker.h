// A base for passes that look through the names that Halide gives to parts of an index.
#pragma once

#include <optional>

#include "Halide.h"

namespace halograd::internal {

class LetTracker : public Halide::Internal::IRMutator {
 protected:
  using Expr = Halide::Expr;
  using IRMutator::visit;

  Expr visit(const Halide::Internal::Let* let) override {
    const Halide::Internal::ScopedBinding<Expr> binding(lets_, let->name, let->value);
    return IRMutator::visit(let);
  }

  Halide::Internal::Stmt visit(const Halide::Internal::LetStmt* let) override {
    const Halide::Internal::ScopedBinding<Expr> binding(lets_, let->name, let->value);
    return IRMutator::visit(let);
  }

  /// Names that resolve() leaves as they are.
  [[nodiscard]] virtual bool is_opaque(const std::string& /*name*/) const { return false; }

  [[nodiscard]] Expr resolve(const Expr& expr) const {
    const auto* variable = expr.as<Halide::Internal::Variable>();
    if (variable == nullptr || is_opaque(variable->name)) return expr;
    const Expr* value = lets_.find(variable->name);
    return value == nullptr ? expr : resolve(*value);
  }

  /// Undefined unless `vector` counts up by one.
  [[nodiscard]] Expr dense_start(const Expr& vector) const {
    const auto* ramp = resolve(vector).as<Halide::Internal::Ramp>();
    const bool is_dense =
        ramp != nullptr && ramp->base.type().is_scalar() && is_const_one(ramp->stride);
    return is_dense ? ramp->base : Expr();
  }

  /// A predicate that holds for the lanes from `first` up to `limit`.
  struct Prefix {
    Expr first, limit;
  };
  [[nodiscard]] std::optional<Prefix> as_prefix(const Expr& predicate) const {
    const auto* less = resolve(predicate).as<Halide::Internal::LT>();
    if (less == nullptr) return {};
    const Expr first = dense_start(less->a);
    const auto* limit = resolve(less->b).as<Halide::Internal::Broadcast>();
    if (!first.defined() || limit == nullptr) return {};
    return Prefix{first, limit->value};
  }

 private:
  Halide::Internal::Scope<Expr> lets_;
};

}  // namespace halograd::internal
