// Every op of the library, through the generated checks and by its descriptor.
#include <algorithm>
#include <cstdlib>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "cli/check/sample.h"
#include "runtime/call/execute.h"
#include "runtime/program/composite.h"
#include "tests/checks/outcomes.h"

using namespace halograd;
using namespace halograd::internal;

namespace {

/// The distinct sums in the VJP's formulas.
int sums_in_vjp(const Variant& variant) {
  std::set<NodeId> seen;
  std::vector<NodeId> pending;
  for (const int slot : variant.slots_of(Role::Gradient))
    pending.push_back(variant.slots[slot].value);
  int sums = 0;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    const Node& node = variant.nodes[id];
    if (node.is<ir::Reduce>() && node.primitive() == Primitive::Add) ++sums;
    pending.insert(pending.end(), node.args.begin(), node.args.end());
  }
  return sums;
}

bool has_real(const Variant& variant, Role role) {
  return std::any_of(variant.slots.begin(), variant.slots.end(), [&](const Slot& slot) {
    return slot.role == role && slot.type == ValueType::Real;
  });
}

/// The quick suite takes few samples, in the dtypes that have kernels and in one other for each op.
check::CheckOptions options_for(const LoadedOp& op) {
  if (std::getenv("HALOGRAD_TEST_FULL") != nullptr) return {};
  const std::vector<DType> all = Op(op).dtypes();
  return {.dtypes = {DType::F32, DType::F64, DType::I64, all[op.name.size() % all.size()]},
          .small = true};
}

}  // namespace

TEST_CASE("each op passes its generated checks") {
  const LoadedOp& op = *GENERATE(from_range(all_ops()));
  CAPTURE(op.name);
  const Failures failures(op, options_for(op));
  CHECK(failures.total > 0);
  CHECK(failures.text == "");
}

TEST_CASE("no kernel falls back on the schedule for unknown patterns") {
  for (const LoadedOp* op : all_ops()) {
    for (const Variant& variant : op->variants) {
      for (const Steps* program : {&variant.check, &variant.forward, &variant.vjp, &variant.jvp}) {
        for (const Step& step : *program) {
          CAPTURE(op->name, variant.slots[step.writes[0]].name);
          for (const Kernel& kernel : step.forms) CHECK(kernel.pattern != "fallback");
        }
      }
    }
  }
}

TEST_CASE("each op from real tensors to real tensors has a VJP, a JVP and a second derivative") {
  for (const LoadedOp* op : all_ops()) {
    for (const Variant& variant : op->variants) {
      if (!op->floats || !has_real(variant, Role::Input) || !has_real(variant, Role::Output))
        continue;
      CAPTURE(op->name);
      REQUIRE(op->vjp != Source::None);
      CHECK(op->jvp != Source::None);
      check::Random random(check::kDefaultSeed);
      const BoundCall call = check::Sample(*op, variant, DType::F32, {}, random).bind();
      CHECK(has_composite_vjp(call, wanted_gradients(call, {})));
    }
  }
}

TEST_CASE("derived VJPs take no more sums than those written by hand") {
  const Variant& training = find_op("native_batch_norm").variants.back();
  REQUIRE(training.selection == std::vector{1});
  CHECK(sums_in_vjp(training) == 2);
  CHECK(sums_in_vjp(find_op("native_layer_norm").variants[0]) == 4);
}
