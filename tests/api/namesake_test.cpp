// A user's op hides the library's of the same name from the user, and not from the library.
#include "halograd/ops_c.h"
#include "namesakes/ops.h"
#include "namesakes/ops_c.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

TEST_CASE("the user gets the user's op by its header, by name and in composite rules") {
  const Tensor x = vector_of({1});
  CHECK(namesakes::sub(x).item() == 101);
  CHECK(Op::find("sub")({x})[0].item() == 101);
  CHECK(namesakes::sub_twice(x).item() == 201);
  CHECK(std::ranges::count(Op::all(), "sub", &Op::name) == 1);
}

TEST_CASE("the library's headers, rules and tape get the library's op") {
  const Tensor x = vector_of({1, 2});
  CHECK(elements(sub(x, 5)) == Values{-4, -3});
  CHECK(elements(Op::find("halograd::sub")({x, 5})[0]) == Values{-4, -3});
  CHECK(elements(rsub(x, 5)) == Values{4, 3});

  // Two paths to a broadcast variable, to the second order.
  const Tensor a = scalar(3).with_grad();
  const Tensor loss = sum(mul(mul(a, x), a));
  CHECK(grad({loss}, {a}, {.retain_graph = true})[0].item() == 18);
  CHECK(grad(grad({loss}, {a}, {.create_graph = true}), {a})[0].item() == 6);
}

TEST_CASE("each C header gets its own op") {
  double given = 1;
  double result = 0;
  const hg_tensor x{&given, {HG_CPU, 0}, 0, {HG_FLOAT, 64, 1}, nullptr, nullptr, 0};
  const hg_tensor out{&result, {HG_CPU, 0}, 0, {HG_FLOAT, 64, 1}, nullptr, nullptr, 0};
  CHECK(namesakes_add(&x, &out) == HG_OK);
  CHECK(result == 201);
  CHECK(halograd_add(&x, &x, 1, &out) == HG_OK);
  CHECK(result == 2);
}

}  // namespace
}  // namespace halograd::testing
