#include "schedules/tuning/table.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "ops/ir/op_kernels.h"
#include "schedules/tuning/text_file.h"

namespace halograd::internal {
namespace {

constexpr size_t kKeyColumns = 5;
constexpr std::array<std::string_view, 4> kInstructionSets = {"baseline", "avx2", "avx512",
                                                              "arm64"};
constexpr std::array<std::string_view, 3> kDevices = {"cpu", "cuda", "opencl"};

std::string header() { return "halograd tuning " + std::to_string(kTuningFormat); }

std::array<std::string, kKeyColumns> columns_of(const TuningKey& key) {
  return {key.machine, key.op, key.pattern, key.dtype, key.shapes};
}

bool is_name(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return letter < 0x80 && (std::isalnum(letter) != 0 || letter == '_');
  });
}

class RowParser {
 public:
  RowParser(const Line& line, std::string place) : words_(line.words), place_(std::move(place)) {}

  [[nodiscard]] TuningKey key() const {
    const auto is_setting = [](const std::string& word) { return word.find('=') != word.npos; };
    if (words_.size() <= kKeyColumns ||
        std::any_of(words_.begin(), words_.begin() + kKeyColumns, is_setting)) {
      refuse_at(place_, "a row must read: MACHINE OP PATTERN DTYPE SHAPES KNOB=VALUE...");
    }
    TuningKey key{words_[0], words_[1], words_[2], words_[3], words_[4]};
    const std::vector<std::string> machine = parts_of(key.machine, "machine");
    require_one_of(kDevices, machine[0], "device");
    if (key.op != kEvery) {
      const std::vector<std::string> op = parts_of(key.op, "op");
      if (op.size() > 1) require_one_of(kPassNames, key.op.substr(op[0].size() + 1), "pass");
    }
    if (key.pattern != kEvery) require_name(key.pattern, "pattern");
    if (!key.is_for_cpu()) {
      // Release 0.1 took any name here, so the generators only warn of one that they do not know.
      require_name(key.dtype, "dtype");
      if (key.shapes != kEvery) require_name(key.shapes, "shape class");
      return key;
    }
    if (machine.size() > 1) require_one_of(kInstructionSets, machine[1], "instruction set");
    require_one_of(kArithmeticNames, key.dtype, "dtype");
    require_one_of(kShapeClassNames, key.shapes, "shape class");
    return key;
  }

  [[nodiscard]] Settings settings() const {
    Settings settings;
    for (auto word = words_.begin() + kKeyColumns; word != words_.end(); ++word) {
      const size_t equals = word->find('=');
      const std::string name = word->substr(0, equals);
      const std::string value = equals == std::string::npos ? "" : word->substr(equals + 1);
      if (!is_name(name) || !is_name(value)) {
        refuse_at(place_, shown(*word) + " must have the form KNOB=VALUE");
      }
      if (!settings.emplace(name, value).second) refuse_at(place_, shown(name) + " is set twice");
    }
    return settings;
  }

 private:
  void require_name(const std::string& word, const std::string& what) const {
    if (!is_name(word)) refuse_at(place_, "the " + what + " " + shown(word) + " is not a name");
  }

  template <class Names>
  void require_one_of(const Names& names, const std::string& word, const std::string& what) const {
    if (std::ranges::count(names, word) != 0) return;
    refuse_at(place_, "the " + what + " " + shown(word) + " is none of " + comma_separated(names));
  }

  [[nodiscard]] std::vector<std::string> parts_of(const std::string& path,
                                                  const std::string& what) const {
    std::vector<std::string> parts(1);
    for (const char letter : path) letter == '/' ? parts.emplace_back() : parts.back() += letter;
    if (!std::ranges::all_of(parts, is_name)) {
      refuse_at(place_, "the " + what + " " + shown(path) + " must be names joined by '/'");
    }
    return parts;
  }

  const std::vector<std::string>& words_;
  std::string place_;
};

}  // namespace

bool TuningKey::is_for_cpu() const { return covers("cpu", machine); }

std::string TuningTable::text() const {
  // A stray long name must not widen every row.
  constexpr size_t kWidest = 48;
  std::array<size_t, kKeyColumns> widths{};
  for (const auto& [key, row] : rows) {
    const auto columns = columns_of(key);
    for (size_t at = 0; at < kKeyColumns; ++at)
      widths[at] = std::max(widths[at], std::min(columns[at].size(), kWidest));
  }
  std::string text = comments_above + header() + "\n";
  for (const auto& [key, row] : rows) {
    text += row.comments_above;
    auto columns = columns_of(key);
    for (size_t at = 0; at < kKeyColumns; ++at) {
      columns[at].resize(std::max(widths[at], columns[at].size()), ' ');
      text += columns[at] + "  ";
    }
    text += settings_text(row.settings);
    text += (row.comment_beside.empty() ? "" : "  ") + row.comment_beside + "\n";
  }
  return text + comments_below;
}

TuningTable parse_tuning_table(std::string_view text, const std::string& file) {
  TuningTable table;
  std::string comments;
  bool has_header = false;
  for (const Line& line : lines_of(text)) {
    const std::string place = place_of(file, line);
    if (line.words.empty()) {
      comments += line.comment + "\n";
    } else if (!std::exchange(has_header, true)) {
      if (!is_header(line, "tuning", kTuningFormat, file)) {
        refuse_at(place, "a tuning table is UTF-8 text that starts with the line: " + header());
      }
      if (!line.comment.empty()) comments += line.comment + "\n";
      table.comments_above = std::exchange(comments, "");
    } else {
      const RowParser parser(line, place);
      const TuningKey key = parser.key();
      const auto [row, is_new] = table.rows.emplace(
          key, TuningRow{parser.settings(), place, std::exchange(comments, ""), line.comment});
      if (!is_new) refuse_at(place, "the row at " + row->second.place + " has the same key");
    }
  }
  (has_header ? table.comments_below : table.comments_above) += comments;
  return table;
}

TuningTable read_tuning_table(const std::filesystem::path& path) {
  return parse_tuning_table(read_text_file(path), path);
}

bool covers(std::string_view prefix, std::string_view path) {
  return prefix == kEvery || path == prefix ||
         (path.starts_with(prefix) && path[prefix.size()] == '/');
}

std::string pattern_word(std::string pattern) {
  std::ranges::replace(pattern, ' ', '_');
  return pattern;
}

std::string settings_text(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings)
    text.append(text.empty() ? "" : " ").append(name).append("=").append(value);
  return text;
}

}  // namespace halograd::internal
