// Files of lines of words, as people write them: with any line ends, a BOM, blanks and comments.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace halograd::internal {

struct Line {
  int number = 0;
  std::vector<std::string> words;
  std::string comment;  ///< From its '#' on.
};

std::vector<Line> lines_of(std::string_view text);

/// "FILE:LINE", as a compiler's messages start.
std::string place_of(const std::string& file, const Line& line);
[[noreturn]] void refuse_at(const std::string& place, const std::string& cause);
/// Quoted, short and printable, whatever the file holds.
std::string shown(std::string_view word);

/// Whether the line is "halograd KIND VERSION". Refuses every version but `supported`.
bool is_header(const Line& line, const std::string& kind, int supported, const std::string& file);

std::string read_text_file(const std::filesystem::path& path);

/// As "a, b, c".
template <class Words>
std::string comma_separated(const Words& words) {
  std::string text;
  for (const auto& word : words) text.append(text.empty() ? "" : ", ").append(word);
  return text;
}

}  // namespace halograd::internal
