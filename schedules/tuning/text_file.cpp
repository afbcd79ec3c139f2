#include "schedules/tuning/text_file.h"

#include <algorithm>
#include <fstream>
#include <sstream>

namespace halograd::internal {

std::vector<Line> lines_of(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<Line> lines;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view content = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(content.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    const size_t hash = std::min(content.find('#'), content.size());
    Line line{.number = number, .comment = std::string(content.substr(hash))};
    std::istringstream words{std::string(content.substr(0, hash))};
    for (std::string word; words >> word;) line.words.push_back(word);
    if (!line.words.empty() || !line.comment.empty()) lines.push_back(std::move(line));
  }
  return lines;
}

std::string place_of(const std::string& file, const Line& line) {
  return file + ":" + std::to_string(line.number);
}

void refuse_at(const std::string& place, const std::string& cause) {
  throw std::runtime_error(place + ": error: " + cause);
}

std::string shown(std::string_view word) {
  constexpr size_t kLongest = 60;
  std::string text(word.substr(0, kLongest));
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return "'" + text + (word.size() > kLongest ? "...'" : "'");
}

bool is_header(const Line& line, const std::string& kind, int supported, const std::string& file) {
  const std::vector<std::string>& words = line.words;
  if (words.size() != 3 || words[0] != "halograd" || words[1] != kind) return false;
  if (words[2] == std::to_string(supported)) return true;
  refuse_at(place_of(file, line), "it has format version " + shown(words[2]) +
                                      ", but this halograd reads only version " +
                                      std::to_string(supported));
}

std::string read_text_file(const std::filesystem::path& path) {
  constexpr uintmax_t kMostBytes = uintmax_t{16} << 20U;
  std::error_code problem;
  const uintmax_t size = std::filesystem::file_size(path, problem);
  if (problem) refuse_at(path, "cannot be read: " + problem.message());
  if (size > kMostBytes) refuse_at(path, "is larger than 16 MiB");
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    refuse_at(path, "cannot be read");
  }
  return text;
}

}  // namespace halograd::internal
