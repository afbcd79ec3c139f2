// A call reuses the plan of an earlier one. Nothing else of that call may show.
#include <thread>

#include "halograd/halograd.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

TEST_CASE("each call has its own attributes, numbers and seed") {
  const Tensor x = vector_of({1, 2});
  for (const double value : {2.0, -0.5, 2.0, 0.0}) {
    CHECK(elements(add(x, x, value)) == Values{1 + value, 2 + 2 * value});
    CHECK(elements(mul(x, value)) == Values{value, 2 * value});
    CHECK(elements(rsub(x, 1, value)) == Values{1 - value, 1 - 2 * value});
  }
  const auto mask = [](int64_t seed) {
    const Op dropout = Op::find("native_dropout");
    return elements(dropout({Tensor::full({64}, 1), 0.5, true, seed})[1]);
  };
  const Values first = mask(1);
  CHECK(mask(2) != first);
  CHECK(mask(1) == first);
}

TEST_CASE("the kind of a number still decides the dtype") {
  const Tensor x = classes({3});
  CHECK(describe(mul(x, 2)) == "i64[1]");
  CHECK(describe(mul(x, 2.0)) == "f32[1]");
  CHECK(describe(mul(x, true)) == "i64[1]");
}

TEST_CASE("a value that decides a size gets a plan of its own") {
  for (const int end : {3, 5, 3, 0, 4}) CHECK(Op::find("arange")({0, end})[0].numel() == end);
}

TEST_CASE("each value is checked, and a refused one leaves no trace") {
  const auto step = [](double count) {
    const Tensor parameter = vector_of({1});
    _fused_adam_({parameter}, {vector_of({1})}, {vector_of({0})}, {vector_of({0})}, {},
                 {scalar(count)}, 0.25, 0.5, 0, 0, 0);
    return parameter.item();
  };
  for (int turn = 0; turn < 2; ++turn) {
    CHECK(step(1) == 0.75);
    CHECK_REFUSED(step(0), "_fused_adam_: state_steps[0]: ");
    CHECK_REFUSED(step(0), "_fused_adam_: state_steps[0]: ");
    CHECK(difference({step(2)}, {1 - 0.125 / 0.75}, 1e-15) == "");
  }
}

TEST_CASE("a gradient has the values of its own call, on any thread") {
  const Tensor x = scalar(1).with_grad();
  const Tensor zero = scalar(0);
  const Tensor doubled = mul(add(zero, x, 2), 5);
  const Tensor tripled = mul(add(zero, x, 3), 7);
  CHECK(grad({doubled}, {x})[0].item() == 10);
  double elsewhere = 0;
  std::thread([&] { elsewhere = grad({tripled}, {x})[0].item(); }).join();
  CHECK(elsewhere == 21);
}

TEST_CASE("overlap and missing data are found anew in each call") {
  const Op op = Op::find("neg");
  const Tensor memory = Tensor::empty({200}, DType::F64);
  for (const int64_t shift : {100, 1, 0, 100, 1}) {
    memory.copy_from(pattern({200}));
    const Values expected = elements(neg(memory.narrow(0, 0, 100)));
    op.call_into({memory.narrow(0, 0, 100)}, {memory.narrow(0, shift, 100)});
    CHECK(elements(memory.narrow(0, shift, 100)) == expected);
  }
  CHECK_REFUSED(neg(Tensor::borrow(nullptr, {100}, {}, DType::F64)), "neg: self: ");
}

TEST_CASE("outputs that overlap in part are refused") {
  const Tensor memory = Tensor::zeros({3, 1}, DType::F64);
  CHECK_REFUSED(Op::find("native_layer_norm")
                    .call_into({pattern({2, 4}), Sizes{4}},
                               {{}, memory.narrow(0, 0, 2), memory.narrow(0, 1, 2)}),
                "native_layer_norm: rstd: shares its memory");
  CHECK(elements(memory) == Values(3, 0));
}

TEST_CASE("a caller's pool may run the same op in the middle of a call") {
  static const Tensor ones = Tensor::full({1 << 17}, 1);
  static bool inside = false;
  static double inner = 0;
  const hg_thread_pool pool{[](void* /*user*/, int count, void (*task)(void*, int), void* closure) {
                              if (!std::exchange(inside, true))
                                inner = amax(add(ones, ones, 9)).item();
                              for (int index = 0; index < count; ++index) task(closure, index);
                            },
                            nullptr, [](void* /*user*/) { return 2; }};
  REQUIRE(hg_set_thread_pool(&pool) == HG_OK);
  const Tensor outer = add(ones, ones, 2);
  hg_set_thread_pool(nullptr);
  CHECK(inner == 10);
  CHECK(amax(outer).item() == 3);
}

}  // namespace
}  // namespace halograd::testing
