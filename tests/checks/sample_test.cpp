// The samples are what their styles promise, or else the checks that use them would prove nothing.
#include "cli/check/sample.h"

#include <algorithm>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "cli/check/bad_calls.h"
#include "cli/check/routes.h"

using namespace halograd;
using namespace halograd::check;

namespace {

constexpr int kDraws = 30;

/// How many of kDraws samples hold a tensor that passes `test`.
template <class Test>
int samples_with(const char* name, const Style& style, Test test) {
  const internal::LoadedOp& op = internal::find_op(name);
  Random random(1);
  int count = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    const Sample sample(op, op.variants.back(), DType::BF16, style, random);
    count += std::ranges::any_of(sample.arguments,
                                 [&](const ArgumentOf<Array>& argument) {
                                   return std::ranges::any_of(argument.tensors, test);
                                 })
                 ? 1
                 : 0;
  }
  return count;
}

}  // namespace

TEST_CASE("samples have the extents of their style") {
  const char* name = GENERATE("add", "sum", "native_batch_norm", "native_layer_norm");
  CAPTURE(name);
  CHECK(samples_with(name, {.extents = Extents::Empty},
                     [](const Array& a) { return a.cells.empty(); }) == kDraws);
  CHECK(samples_with(name, {.extents = Extents::Large},
                     [](const Array& a) { return a.cells.size() >= 70'000; }) > kDraws / 2);
  CHECK(samples_with(name, {.extents = Extents::Tails}, [](const Array& a) {
          return std::ranges::count(a.shape, 17) > 0 || std::ranges::count(a.shape, 33) > 0;
        }) > 0);
}

TEST_CASE("samples reach each route of the library") {
  int routes = 0;
  Random random(1);
  for (const internal::LoadedOp* op : internal::all_ops(false)) {
    for (const internal::Variant& variant : op->variants) {
      for (const internal::NodeId route : routes_of(variant)) {
        const Style style{.extents = Extents::Route, .route = route};
        const Sample sample(*op, variant, DType::F32, style, random);
        CAPTURE(op->name, route, describe(*op, sample.arguments));
        CHECK(sample.bind().entries[0].evaluate(route).integer() != 0);
        ++routes;
      }
    }
  }
  CHECK(routes > 0);
}

TEST_CASE("samples have the layouts, values and dtypes of their style") {
  const auto has_stride = [](auto test) {
    return [test](const Array& array) { return std::ranges::any_of(array.strides, test); };
  };
  CHECK(samples_with("relu", {.extents = Extents::Unit},
                     [](const Array& a) { return a.shape.empty(); }) > 0);
  CHECK(samples_with("mm", {.strided = true},
                     has_stride([](int64_t stride) { return stride < 0; })) > 0);
  CHECK(samples_with("mm", {.strided = true},
                     has_stride([](int64_t stride) { return stride == 0; })) > 0);
  CHECK(samples_with("mm", {.values = Filling::NonFinite}, [](const Array& a) {
          return std::ranges::any_of(a.cells,
                                     [](const Cell& cell) { return std::isnan(cell.value); });
        }) > 0);
  CHECK(samples_with("native_layer_norm", {.mixed_dtypes = true},
                     [](const Array& a) { return a.dtype == DType::F32; }) > 0);
  // The ignored target, which lies outside the classes.
  CHECK(samples_with("nll_loss2d_forward", {}, [](const Array& a) {
          return std::ranges::any_of(a.cells, [](const Cell& cell) { return cell.value == -100; });
        }) > 0);
}

TEST_CASE("bad calls cover each kind of fault") {
  const internal::LoadedOp& op = internal::find_op("nll_loss2d_forward");
  Random random(1);
  const Sample sample(op, op.variants[0], DType::F32, {}, random);
  const std::vector<BadCall> calls = bad_calls(sample);
  for (const char* fault :
       {"self left out", "self with too many dimensions", "target with too few dimensions",
        "target with an extent too long", "target of the wrong dtype", "target with the index -1",
        "reduction past its choices"}) {
    CAPTURE(fault);
    CHECK(std::ranges::any_of(calls,
                              [&](const BadCall& call) { return call.fault.starts_with(fault); }));
  }
}
