#include "schedules/lowering/halide_adjoints.h"

#include <set>

#include "ops/ir/graph.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;
using Halide::Expr;
using Halide::Func;

/// The Funcs and the free variables that an expression uses.
class Uses : public IRGraphVisitor {
 public:
  explicit Uses(const Expr& expr) { include(expr); }

  std::set<std::string> funcs;
  std::set<std::string> variables;

 protected:
  using IRGraphVisitor::visit;

  void visit(const Call* call) override {
    if (call->call_type == Call::Halide) funcs.insert(call->name);
    IRGraphVisitor::visit(call);
  }

  void visit(const Variable* variable) override {
    if (!variable->param.defined()) variables.insert(variable->name);
  }
};

class Guard : public IRMutator {
 public:
  explicit Guard(std::set<std::string> active) : active_(std::move(active)) {}

 protected:
  using IRMutator::visit;

  // Halide differentiates each use on its own, and this pass must see through names.
  Expr visit(const Let* let) override {
    return mutate(substitute(let->name, let->value, let->body));
  }

  // Halide gives both sides of a tie the whole gradient.
  Expr visit(const Min* op) override {
    return is_active(op) ? tie(op->b < op->a, op->a < op->b, op->a, op->b) : IRMutator::visit(op);
  }
  Expr visit(const Max* op) override {
    return is_active(op) ? tie(op->a < op->b, op->b < op->a, op->a, op->b) : IRMutator::visit(op);
  }

  Expr visit(const Reinterpret* op) override {
    if (is_active(op->value) || (op->type.is_float() && reads_active(op)))
      refuse("reinterpret()", "");
    return IRMutator::visit(op);
  }

  Expr visit(const Call* call) override {
    if (call->call_type == Call::Halide && active_.contains(call->name))
      refuse_repeated_index(call);
    if (!is_active(call)) return IRMutator::visit(call);
    if (call->is_intrinsic(Call::abs)) {
      const Expr x = mutate(call->args[0]);
      return select(x > 0, x, x < 0, -x, x * 0);
    }
    if (call->is_intrinsic(Call::mux)) refuse("mux()", "; use select()");
    if (call->is_intrinsic(Call::round)) refuse("round()", "; use floor(), whose slope is 0");
    if (call->is_strict_float_intrinsic())
      refuse("strict_float()", "; all kernels are strict already");
    return IRMutator::visit(call);
  }

 private:
  [[nodiscard]] bool reads_active(const Expr& expr) const {
    const std::set<std::string> read = Uses(expr).funcs;
    return std::any_of(read.begin(), read.end(),
                       [&](const std::string& name) { return active_.contains(name); });
  }

  [[nodiscard]] bool is_active(const Expr& expr) const {
    return expr.type().is_float() && reads_active(expr);
  }

  Expr tie(const Expr& a_loses, const Expr& b_loses, const Expr& a, const Expr& b) {
    const Expr half = make_const(a.type(), 0.5);
    return mutate(select(a_loses, b, b_loses, a, a * half + b * half));
  }

  [[noreturn]] static void refuse(const std::string& what, const std::string& advice) {
    throw DefinitionError("Halide's autodiff would give " + what + " a gradient of zero" + advice);
  }

  /// Halide solves each index for its variable on its own, so it gets f(x, x) wrong.
  static void refuse_repeated_index(const Call* call) {
    std::set<std::string> seen;
    for (const Expr& index : call->args) {
      const Uses uses(index);
      for (const std::string& variable :
           uses.funcs.empty() ? uses.variables : std::set<std::string>{}) {
        if (seen.insert(variable).second) continue;
        throw DefinitionError("Halide's autodiff would give a wrong gradient for reading " +
                              call->name + " with " + variable + " in two of its indices");
      }
    }
  }

  std::set<std::string> active_;
};

}  // namespace

std::vector<Function> functions_of(const Func& result) {
  std::vector<Function> functions;
  for (const auto& [name, function] : find_transitive_calls(result.function()))
    functions.push_back(function);
  return functions;
}

void make_differentiable(const Func& result, const Func& source) {
  std::set<std::string> active;
  for (const Function& function : functions_of(result)) {
    if (find_transitive_calls(function).contains(source.name())) active.insert(function.name());
  }
  Guard guard(active);
  for (Function& function : functions_of(result)) function.mutate(&guard);
}

Func halide_adjoint(const Func& result, const Func& cotangent, const std::vector<Expr>& extents,
                    const Func& source) {
  const std::vector<Halide::Var> args = source.args();
  Func gradient("gradient");
  if (!find_transitive_calls(result.function()).contains(source.name())) {
    gradient(args) = make_zero(source.type());
    return gradient;
  }
  // An adjoint names its shared terms, and Halide would lose the names inside its indices.
  Guard unnamed({});
  for (Function& function : functions_of(result)) function.mutate(&unnamed);
  Halide::Region whole;
  Halide::Region to_last;
  for (const Expr& extent : extents) {
    whole.emplace_back(0, extent);
    to_last.emplace_back(0, extent - 1);
  }
  // Halide reads the cotangent wherever the inverted indices point, in its range or not. And it
  // takes each extent of the region for the last index.
  const Func bounded =
      Halide::BoundaryConditions::constant_exterior(cotangent, make_zero(cotangent.type()), whole);
  gradient(args) = Halide::propagate_adjoints(result, bounded, to_last)(source)(args);
  return gradient;
}

}  // namespace halograd::internal
