// Tuning tables as text; docs/tuning.md has the format. The generators compile this file too, and
// only they know the knobs and the patterns.
#pragma once

#include <compare>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace halograd::internal {

constexpr int kTuningFormat = 1;
constexpr const char* kEvery = "*";

struct TuningKey {
  std::string machine;  ///< A path such as "cpu/avx512/amd".
  std::string op;       ///< "mm", "mm/vjp" or kEvery.
  std::string pattern;
  std::string dtype;
  std::string shapes;

  auto operator<=>(const TuningKey&) const = default;
  [[nodiscard]] bool is_for_cpu() const;
};

/// Values by the names of knobs.
using Settings = std::map<std::string, std::string>;

struct TuningRow {
  Settings settings;
  std::string place;  ///< "FILE:LINE".
  std::string comments_above;
  std::string comment_beside;
};

struct TuningTable {
  std::map<TuningKey, TuningRow> rows;
  std::string comments_above;
  std::string comments_below;

  [[nodiscard]] std::string text() const;
};

/// Throws a std::runtime_error with `file`, the line and the cause.
TuningTable parse_tuning_table(std::string_view text, const std::string& file);
TuningTable read_tuning_table(const std::filesystem::path& path);

/// Whether `path` is `prefix`, or goes on from it after a slash. kEvery covers all.
bool covers(std::string_view prefix, std::string_view path);

/// A descriptor's name of a pattern, as one word.
std::string pattern_word(std::string pattern);
/// As "a=1 b=2".
std::string settings_text(const Settings& settings);

}  // namespace halograd::internal
