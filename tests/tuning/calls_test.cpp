#include <unistd.h>

#include <fstream>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cli/command.h"
#include "cli/tuner/subjects.h"
#include "schedules/tuning/text_file.h"

using namespace halograd;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Matches;

namespace {

std::vector<std::string> words_of(const std::string& line) {
  return internal::lines_of(line).at(0).words;
}

std::vector<tuner::CallSpec> calls_of(const std::string& line) {
  return tuner::parse_calls(words_of(line));
}

}  // namespace

TEST_CASE("calls take layouts, weights and several ops") {
  const auto calls = calls_of(
      "relu self=f32[2,16,8,9]:channels_last --calls 3 mm self=f32[4,8]:1,4 mat2=f32[8,2] "
      "--forward");
  REQUIRE(calls.size() == 2);
  CHECK(calls[0].strides[0][0] == Sizes{1152, 1, 144, 16});
  CHECK(calls[0].calls == 3);
  CHECK(calls[1].strides == std::vector<std::vector<Sizes>>{{{1, 4}}, {{2, 1}}});
  CHECK(tuner::CallData(calls[0]).has_backward());
  CHECK_FALSE(tuner::CallData(calls[1]).has_backward());

  const tuner::CallSpec smaller = calls[0].resized([](int64_t extent) { return extent - 1; });
  CHECK(smaller.arguments[0].tensors[0].text() == "f32[2,15,7,8]");
  CHECK(smaller.strides[0][0] == Sizes{840, 1, 120, 15});
}

TEST_CASE("a file of calls takes comments, a shell's quotes and blanks in lists") {
  const auto path = std::filesystem::temp_directory_path() / ("hg_" + std::to_string(getpid()));
  std::ofstream(path) << "# Mine.\nhalograd shapes 1\nmm 'self=f32[4, 8]' mat2=f32[8,2]:1, 8 # !";
  const auto calls = tuner::read_calls(path);
  std::filesystem::remove(path);
  REQUIRE(calls.size() == 1);
  CHECK(calls[0].text == "mm self=f32[4,8] mat2=f32[8,2]:1,8");
}

TEST_CASE("a bad call names the op and the argument") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"relu self=f32[N]", "relu: self: needs numbers"},
      {"relu self=f32[-1]", "relu: self: "},
      {"relu self=f32[4,4]:1", "relu: self: needs one stride for each dimension"},
      {"relu self=f32[4]:nhwc", "relu: self: a stride must be a whole number"},
      {"relu self=f32[4]:999999999999999999", "relu: self: spans more than"},
      {"relu self=f32[99999999,99999999]", "relu: self: has more than"},
      {"relu self=f32[4] --froward", "did you mean --forward"},
      {"sum self=f32[4] dim=0:1", "sum: dim: has no layout"},
      {"mm self=f32[4,4]", "mm: mat2: "},
      {"mm self=f32[4,4] mat2=f32[5,4]", "mm: mat2: "},
      {"self=f32[4]", "no op's name comes before it"},
  }));
  CHECK_THROWS_WITH(calls_of(line), ContainsSubstring(cause));
}

TEST_CASE("only the kernels that the calls run are tuned") {
  const auto names = [](const std::string& line, tuner::Scope scope) {
    const auto calls = calls_of(line);
    std::set<std::string> found;
    for (const tuner::Subject& subject : tuner::find_subjects(calls, scope)) {
      found.insert(subject.name() + " " + std::to_string(subject.kernels.begin()->second.size()));
    }
    return found;
  };
  using Names = std::set<std::string>;
  CHECK(names("relu self=bf16[64] relu self=f64[512,512] --forward", {}) ==
        Names{"relu/forward elementwise f32 small 1", "relu/vjp elementwise f32 small 1",
              "relu/forward elementwise f64 large 1"});
  CHECK(names("relu self=f32[64]", {.any_shape = true}) ==
        Names{"relu/forward elementwise f32 * 1", "relu/vjp elementwise f32 * 1"});
  CHECK(names("relu self=f32[64] silu self=f32[64]", {.any_op = true}) ==
        Names{"* elementwise f32 small 2"});
}

TEST_CASE("bench times the passes that an op has") {
  const auto output_of = [](const std::string& call) {
    std::ostringstream out;
    CHECK(cli::run_command(words_of("bench --seconds 0 " + call), out, out) == cli::kSuccess);
    return out.str();
  };
  CHECK_THAT(
      output_of("cross_entropy self=f16[4,9] target=i64[4]"),
      Matches(R"(cross_entropy .*\n  forward +\d.*\n  forward \+ backward +\d.*\nthreads: \d+\n)"));
  CHECK_THAT(output_of("add self=i32[4] other=i32[4]"),
             Matches(R"(add .*\n  forward +\d.*\nthreads: \d+\n)"));
}
