#include "schedules/passes/markers.h"

#include <sstream>

#include "ops/ir/descriptor.h"
#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;

constexpr std::string_view kSizePrefix = "halograd_size_";
constexpr const char* kFinite = "halograd_finite";

/// The name covers the formula, which is not part of the pipeline that the kernel cache hashes.
std::string name_of(const Expr& formula) {
  std::ostringstream text;
  text << formula;
  return std::string(kSizePrefix) + std::to_string(checksum(text.str()));
}

class ReplaceCalls : public IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name.starts_with(kSizePrefix)) {
      const Expr size = Variable::make(call->type.element_of(), call->name);
      return call->type.is_vector() ? Broadcast::make(size, call->type.lanes()) : size;
    }
    if (call->name != kFinite) return IRMutator::visit(call);
    const Expr witness = mutate(call->args[0]);
    // Zero times infinity is NaN too.
    const Expr zero = Call::make(witness.type(), Call::strict_mul,
                                 {witness, make_zero(witness.type())}, Call::PureIntrinsic);
    Expr finite = Call::make(Halide::Bool(zero.type().lanes()), Call::strict_eq,
                             {zero, make_zero(zero.type())}, Call::PureIntrinsic);
    if (finite.type().is_vector()) finite = VectorReduce::make(VectorReduce::And, finite, 1);
    return Call::make(call->type, Call::require, {finite, mutate(call->args[1]), kDeclined},
                      Call::Intrinsic);
  }
};

class ResolveMarkers : public IRMutator {
 public:
  explicit ResolveMarkers(std::vector<Expr> formulas) : formulas_(std::move(formulas)) {}

  using IRMutator::mutate;

  Stmt mutate(const Stmt& kernel) override {
    Stmt body = kernel;
    for (auto formula = formulas_.rbegin(); formula != formulas_.rend(); ++formula) {
      body = LetStmt::make(name_of(*formula), simplify(*formula), body);
    }
    return ReplaceCalls().mutate(body);
  }

 private:
  std::vector<Expr> formulas_;
};

}  // namespace

Expr NamedSizes::add(const Expr& formula) {
  if (const Expr simplified = simplify(formula); is_const(simplified)) return simplified;
  const std::string name = name_of(formula);
  const auto is_same = [&](const Expr& known) { return name_of(known) == name; };
  if (std::none_of(formulas_.begin(), formulas_.end(), is_same)) formulas_.push_back(formula);
  return Call::make(formula.type(), name, {}, Call::PureExtern);
}

Expr declining_unless_finite(const Expr& witness, const Expr& value) {
  return Call::make(value.type(), kFinite, {witness, value}, Call::PureExtern);
}

void resolve_markers(Halide::Pipeline& pipeline, const NamedSizes& sizes) {
  pipeline.add_custom_lowering_pass(new ResolveMarkers(sizes.formulas()));
}

}  // namespace halograd::internal
