// Lowers the products of bf16 pairs. Under strict_float, Halide's own pattern for them emits
// nothing.
#include "schedules/passes/paired_products.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;

constexpr const char* kAddPairs = "halograd_add_pairs";

class LowerPairs : public IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    constexpr int kLanes = 16;
    if (call->name != kAddPairs) return IRMutator::visit(call);
    const int lanes = call->type.lanes();
    const std::array names{unique_name('t'), unique_name('t'), unique_name('t')};
    std::vector<Expr> sums;
    for (int first = 0; first < lanes; first += kLanes) {
      const auto part = [&](int arg) {
        return Shuffle::make_slice(Variable::make(call->type, names.at(arg)), first, 1, kLanes);
      };
      const auto halves = [&](int arg) {
        return reinterpret(Halide::UInt(16, 2 * kLanes), part(arg));
      };
      sums.push_back(Call::make(Halide::Float(32, kLanes), "dpbf16ps",
                                {part(2), halves(0), halves(1)}, Call::PureExtern));
    }
    Expr result = Shuffle::make_concat(sums);
    for (int arg = 0; arg < 3; ++arg)
      result = Let::make(names.at(arg), mutate(call->args[arg]), result);
    return result;
  }
};

}  // namespace

Expr add_pairs(const Expr& a, const Expr& b, const Expr& sum) {
  return Call::make(sum.type(), kAddPairs, {a, b, sum}, Call::PureExtern);
}

void lower_paired_products(Halide::Pipeline& pipeline) {
  pipeline.add_custom_lowering_pass(new LowerPairs);
}

}  // namespace halograd::internal
