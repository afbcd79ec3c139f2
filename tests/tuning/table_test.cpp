#include "schedules/tuning/table.h"

#include <unistd.h>

#include <fstream>
#include <regex>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cli/tuner/table_file.h"
#include "schedules/tuning/text_file.h"

using namespace halograd::internal;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using halograd::tuner::set_row;
namespace fs = std::filesystem;

namespace {

constexpr const char* kTable = R"(# Above.
halograd tuning 1
cpu        *       scan   f64  *      lanes=2
# About mm.
cpu/avx2   mm/vjp  *      f32  large  depth_unroll=2 tile_rows=4  # Beside.
cuda/sm90  mm      tiles  f16  huge   warps=4
# Below.
)";

std::string replaced(const std::string& text, const char* old, const char* with) {
  return std::regex_replace(text, std::regex(old), with);
}

}  // namespace

TEST_CASE("a table reads the same however it was saved") {
  const std::string text = GENERATE(as<std::string>(), kTable, replaced(kTable, "\n", "\r\n"),
                                    replaced(kTable, "\n", "\r"), replaced(kTable, "\n", "\n \n\n"),
                                    replaced(kTable, "  +", "\t"), replaced(kTable, "\n$", ""),
                                    std::string("\xEF\xBB\xBF") + kTable);
  const TuningTable table = parse_tuning_table(text, "t");
  CHECK(table.rows.at({"cpu/avx2", "mm/vjp", "*", "f32", "large"}).settings ==
        Settings{{"depth_unroll", "2"}, {"tile_rows", "4"}});
  CHECK(table.text() == kTable);
}

TEST_CASE("a bad row gives its file, line and cause") {
  const auto [row, cause] = GENERATE(table<std::string, std::string>({
      {"cpu mm * f32 *", "a row must read"},
      {"cpu mm f32 * lanes=2 tile_rows=4", "a row must read"},
      {"gpu mm * f32 * lanes=2", "the device 'gpu' is none of cpu"},
      {"cpu/avx3 mm * f32 * lanes=2", "the instruction set 'avx3'"},
      {"cpu/avx2/ mm * f32 * lanes=2", "must be names joined by '/'"},
      {"cpu mm/backward * f32 * lanes=2", "the pass 'backward'"},
      {"cpu mm * f16 * lanes=2", "the dtype 'f16' is none of f32, f64, i64"},
      {"cpu mm * f32 huge lanes=2", "the shape class 'huge'"},
      {"cpu mm * f32 * lanes = 2", "'lanes' must have the form KNOB=VALUE"},
      {"cpu mm * f32 * lanes=2 lanes=4", "'lanes' is set twice"},
      {"cpu * * f32 * lanes=8", "the row at my.txt:2 has the same key"},
  }));
  CHECK_THROWS_WITH(
      parse_tuning_table("halograd tuning 1\r\ncpu * * f32 * lanes=4\r\n\r\n" + row, "my.txt"),
      StartsWith("my.txt:4: error: ") && ContainsSubstring(cause));
}

TEST_CASE("a table needs a version that is known, unless it is empty") {
  CHECK_THROWS_WITH(
      parse_tuning_table("halograd tuning 2\nnew syntax", "t"),
      "t:1: error: it has format version '2', but this halograd reads only version 1");
  CHECK_THROWS_WITH(parse_tuning_table("cpu * * f32 * lanes=4", "t"),
                    ContainsSubstring("starts with the line: halograd tuning 1"));
  CHECK(parse_tuning_table("", "t").rows.empty());
}

TEST_CASE("writing a row keeps all else") {
  const fs::path folder = fs::temp_directory_path() / ("hg_table_" + std::to_string(getpid()));
  const fs::path path = folder / "table.txt";
  fs::create_directory(folder);
  std::ofstream(path) << kTable;

  SECTION("through a link, and sorted") {
    fs::create_symlink(path, folder / "link");
    set_row(folder / "link", {"cpu", "add", "*", "f32", "*"}, {{"lanes", "4"}});
    CHECK(fs::is_symlink(folder / "link"));
    CHECK(read_text_file(path) ==
          replaced(kTable, "# About", "cpu        add     *      f32  *      lanes=4\n# About"));
  }
  SECTION("beside other writers") {
    std::vector<std::jthread> writers;
    for (const char* op : {"a", "b", "c", "d", "e", "f"})
      writers.emplace_back([=] { set_row(path, {"cpu", op, "*", "f32", "*"}, {{"lanes", "4"}}); });
    writers.clear();
    CHECK(read_tuning_table(path).rows.size() == 9);
  }
  SECTION("when it fails") {
    fs::create_directory(folder / "table.txt.partial");
    CHECK_THROWS_WITH(set_row(path, {"cpu", "a", "*", "f32", "*"}, {{"lanes", "4"}}),
                      ContainsSubstring("cannot be written"));
    CHECK(read_text_file(path) == kTable);
  }
  fs::remove_all(folder);
}
