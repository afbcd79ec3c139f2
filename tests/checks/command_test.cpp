#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "halograd/op.h"

using namespace halograd;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

namespace {

using Words = std::vector<std::string>;

struct Run {
  explicit Run(const Words& words) {
    std::ostringstream out_stream;
    std::ostringstream error_stream;
    code = cli::run_command(words, out_stream, error_stream);
    out = out_stream.str();
    errors = error_stream.str();
  }

  int code = 0;
  std::string out;
  std::string errors;
};

std::string output_of(const Words& words) {
  const Run run(words);
  INFO(run.errors);
  REQUIRE(run.code == cli::kSuccess);
  return run.out;
}

}  // namespace

TEST_CASE("help lists the commands, and describes each") {
  const std::string overview = output_of({});
  CHECK(output_of({"--help"}) == overview);
  CHECK(output_of({"help"}) == overview);
  for (const std::string verb : {"list", "shape", "check", "explain"}) {
    CHECK_THAT(overview, ContainsSubstring("\n  " + verb + " "));
    CHECK_THAT(output_of({"help", verb}), ContainsSubstring("halograd " + verb + " [OPTIONS]"));
    CHECK(output_of({verb, "--help"}) == output_of({"help", verb}));
  }
}

TEST_CASE("list names every op, as a table and as JSON") {
  const std::string table = output_of({"list"});
  std::map<std::string, nlohmann::json> listed;
  for (const nlohmann::json& op : nlohmann::json::parse(output_of({"list", "--json"})))
    listed[op["name"]] = op;
  for (const Op& op : Op::all()) {
    CHECK_THAT(table, ContainsSubstring("\n" + op.name() + " "));
    CHECK(listed[op.name()]["signature"] == op.signature());
  }
  CHECK(listed["native_batch_norm"]["dtypes"].dump() == R"(["f16","bf16","f32","f64"])");
  CHECK(listed["native_batch_norm"]["vjp"] == "derived");
  CHECK(listed["eq"].at("jvp").is_null());
}

TEST_CASE("shape prints outputs, and constraints apart from them") {
  CHECK(output_of({"shape", "native_batch_norm", "input=bf16[N,C,7,W]", "weight=f32[C]",
                   "training=true"}) ==
        "out: bf16[N,C,7,W]\nsave_mean: f32[C]\nsave_invstd: f32[C]\n");
  const Run product({"shape", "mm", "self=f32[M,K]", "mat2=f32[J,?]"});
  CHECK(product.code == cli::kSuccess);
  CHECK(product.out == "out: f32[M,?]\n");
  CHECK(product.errors == "requires J == K (mat2)\n");
}

TEST_CASE("check ends with its totals") {
  CHECK_THAT(output_of({"check", "neg", "--device", "cpu", "--seed", "5"}),
             StartsWith("neg: ") && EndsWith(" passed, 0 failed\n"));
}

TEST_CASE("check runs only the checks and dtypes that are named") {
  CHECK(output_of({"check", "neg", "--only", "values", "--only=0-d and size 1", "--dtype", "f32",
                   "--dtype", "i8", "--small"}) == "neg: 4 of 4 checks hold\n4 passed, 0 failed\n");
}

TEST_CASE("explain shows the formulas, the saved tensors and the loops") {
  CHECK_THAT(output_of({"explain", "mm"}),
             StartsWith("mm(Tensor self, Tensor mat2) -> (Tensor out)\n") &&
                 ContainsSubstring("out[M, N] = sum(self * mat2 over K)") &&
                 ContainsSubstring("for grad_self: mat2\n") &&
                 ContainsSubstring("mm(grad_out, mat2.t())") &&
                 ContainsSubstring(": contraction") && ContainsSubstring("parallel task"));
  CHECK_THAT(output_of({"explain", "relu"}),
             ContainsSubstring("for grad_self: out\n") &&
                 ContainsSubstring("grad_self[S] = select(out <= 0, 0, grad_out)"));
  for (const Op& op : Op::all())
    CHECK_THAT(output_of({"explain", op.name()}), StartsWith(op.signature()));
}

TEST_CASE("explain with shapes shows what that call runs, saves and streams") {
  CHECK_THAT(output_of({"explain", "relu", "self=f32[1000,1000]"}),
             ContainsSubstring("forward:\n  out: elementwise, 8 MB\nsaved for backward: out\n") &&
                 ContainsSubstring("backward:\n  grad_self: elementwise, 12 MB\n"));
  CHECK_THAT(output_of({"explain", "relu", "self=bf16[1000,1000]"}),
             ContainsSubstring("out: elementwise, 4 MB\n"));
  CHECK_THAT(output_of({"explain", "relu", "self=f32[1000,1000]:2000,2"}),
             ContainsSubstring(" copied"));
  CHECK_THAT(
      output_of({"explain", "_scaled_dot_product_flash_attention_for_cpu", "query=f32[1,2,512,64]",
                 "key=f32[1,2,512,64]", "value=f32[1,2,512,64]", "is_causal=true"}),
      ContainsSubstring("streamed in blocks of 262 kB") && ContainsSubstring("unmasked columns"));
}

TEST_CASE("a mistake gives a message and a failing exit code") {
  const auto [words, message] = GENERATE(table<Words, std::string>({
      {{"lsit"}, "did you mean list"},
      {{"help", "explian"}, "did you mean explain"},
      {{"--frobnicate"}, "see halograd --help"},
      {{"list", "--jsno"}, "did you mean --json"},
      {{"explain"}, "takes one op"},
      {{"explain", "convolutoin"}, "did you mean convolution"},
      {{"shape"}, "needs an op"},
      {{"shape", "mm", "slef=f32[2,3]"}, "did you mean self"},
      {{"shape", "mm", "self=f32[2,3]", "mat2=f32[4,5]"}, "mm: mat2: "},
      {{"check", "neg", "rleu"}, "relu"},
      {{"check", "--seed"}, "--seed: 1 required N missing"},
      {{"list", "--pack"}, "--pack: 1 required FILE missing"},
      {{"--pack=no_such.hgpack", "list"}, "no_such.hgpack"},
      {{"check", "--seed", "-1"}, "must be a whole number"},
      {{"check", "--sede", "1"}, "did you mean --seed"},
      {{"check", "--device=abacus"}, "abacus"},
      {{"check", "--only", "forms"}, "no check named 'forms' on cpu"},
      {{"check", "--dtype", "f8"}, "--dtype takes one of"},
  }));
  CAPTURE(words);
  const Run run(words);
  CHECK(run.code == cli::kBadUsage);
  CHECK(run.out.empty());
  CHECK_THAT(run.errors, StartsWith("halograd: ") && ContainsSubstring(message));
}
