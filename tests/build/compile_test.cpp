// The compiler as a library, on graphs that no file declares.
#include "generators/compile.h"

#include <fstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace halograd;
using namespace halograd::internal;
using Catch::Matchers::ContainsSubstring;

namespace {

OpSource polynomial(const std::vector<double>& coefficients) {
  return {"polynomial", [coefficients](dsl::Op& op) {
            const dsl::Tensor x = op.input("self", {op.axes("S")});
            dsl::Tensor value = x;
            for (const double coefficient : coefficients) value = value * x + coefficient;
            op.output("out", value);
          }};
}

CompileTarget fresh_target() {
  std::filesystem::remove_all(SCRATCH);
  return {.arithmetics = {Arithmetic::F32}, .folder = SCRATCH, .name = "test"};
}

}  // namespace

TEST_CASE("compile takes a graph that is built from data, and compiles only what has changed") {
  const CompileTarget target = fresh_target();
  const Compiled first = compile({polynomial({1, 2})}, target);
  REQUIRE(first.ops.size() == 1);
  CHECK(first.ops[0].name == "polynomial");
  CHECK(first.ops[0].vjp == Source::Derived);
  const std::vector<std::string>& symbols = first.kernels.begin()->second;
  REQUIRE(symbols.size() == 3);
  for (const std::string& symbol : symbols)
    CHECK_THAT(first.loop_nests.at(symbol), ContainsSubstring("parallel"));
  REQUIRE(first.objects.size() == 3);
  std::string magic(4, ' ');
  std::ifstream(first.objects[0]).read(magic.data(), 4);
  CHECK(magic == "\177ELF");

  const auto written = std::filesystem::last_write_time(first.objects[0]);
  CHECK(compile({polynomial({1, 2})}, target).objects == first.objects);
  CHECK(std::filesystem::last_write_time(first.objects[0]) == written);
  CHECK(compile({polynomial({1, 2, 3})}, target).kernels != first.kernels);
}

TEST_CASE("compile names the op whose definition is wrong") {
  const OpSource wrong{"wrong", [](dsl::Op& op) {
                         const dsl::Tensor x = op.input("self", {op.axis("N")});
                         op.output("out", {}, sum(x, {op.axis("D", 2)}));
                       }};
  CHECK_THROWS_WITH(compile({wrong}, fresh_target()), ContainsSubstring("in the op wrong: sum()"));
  CHECK_THROWS_WITH(compile({polynomial({1})}, {}), ContainsSubstring("needs a folder"));
}
