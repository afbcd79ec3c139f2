#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "halograd/halograd.h"
#include "halograd/internal/pack.h"
#include "halograd/op.h"

using Catch::Matchers::ContainsSubstring;
using halograd::Tensor;

namespace {

std::string example_bytes() {
  std::ostringstream bytes;
  bytes << std::ifstream(EXAMPLE_PACK, std::ios::binary).rdbuf();
  return bytes.str();
}

void expect_refusal(const std::string& bytes, const std::string& why) {
  const auto path =
      std::filesystem::temp_directory_path() /
      ("pack" + std::to_string(getpid()) + "_" + std::to_string(why.size()) + ".hgpack");
  std::ofstream(path, std::ios::binary) << bytes;
  const size_t before = halograd::Op::all().size();
  CHECK_THROWS_WITH(halograd::load_pack(path), ContainsSubstring(why));
  CHECK(halograd::Op::all().size() == before);
  std::filesystem::remove(path);
}

}  // namespace

TEST_CASE("a pack loads at run time, and loading it again changes nothing") {
  const std::vector<halograd::Op> ops = halograd::load_pack(EXAMPLE_PACK);
  REQUIRE(ops.size() == 1);
  const Tensor x = Tensor::from<float>({0.5, 3.5}, {1, 2});
  CHECK(ops[0]({x, x, Tensor(), 0.0})[0].to_vector<float>()[0] == 0.2F);
  CHECK(hg_load_pack(EXAMPLE_PACK) == HG_OK);
  CHECK(&halograd::Op::find("residual_rms_norm").loaded() == &ops[0].loaded());
}

TEST_CASE("a second pack with the same op is refused") {
  halograd::load_pack(EXAMPLE_PACK);
  expect_refusal(example_bytes(), "defines the op residual_rms_norm, which my_ops has already");
}

TEST_CASE("a file that is no whole pack of this version is refused before it is loaded") {
  const std::string whole = example_bytes();
  expect_refusal("", "is not a halograd pack");
  expect_refusal(whole.substr(0, whole.size() / 2), "is cut short");

  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  expect_refusal(flipped, "is damaged");

  std::string newer = whole;
  ++newer[whole.size() - sizeof(hg_pack_seal) + offsetof(hg_pack_seal, format)];
  expect_refusal(newer, "has format version 5, but this runtime reads version 4");

  CHECK(hg_load_pack("no/such.hgpack") == HG_INVALID_ARGUMENT);
  CHECK_THAT(hg_last_error(), ContainsSubstring("no/such.hgpack: cannot be opened"));
}
