#include "runtime/device/ptx_constants.h"

#include <cstring>

namespace halograd::internal {
namespace {

constexpr uint32_t kLargest = 8;
constexpr char kNotSmall = '?';
constexpr std::string_view kEntry = ".visible .entry ";

/// Of the entry with which `text` starts.
size_t entry_length(std::string_view text) {
  size_t at = text.find('{');
  for (int depth = 1; depth > 0; depth += text.at(at) == '{' ? 1 : -1)
    at = text.find_first_of("{}", at + 1);
  return at + 1;
}

/// A load in another form may stay, since the arguments are still passed.
std::string with_constant(const std::string& line, const std::string& small) {
  constexpr std::string_view kLoadWord = "ld.param.b32 ";
  constexpr std::string_view kLoadByte = "ld.param.b8 ";
  constexpr std::string_view kArgument = "[arg";
  const size_t target = line.find('%');
  const size_t address = line.find(kArgument);
  if ((!line.starts_with(kLoadWord) && !line.starts_with(kLoadByte)) ||
      address == std::string::npos || line.find('+') != std::string::npos) {
    return line;
  }
  const size_t index = std::stoul(line.substr(address + kArgument.size()));
  if (index >= small.size() || small[index] == kNotSmall) return line;
  return (line.starts_with(kLoadWord) ? "mov.b32 " : "mov.b16 ") +
         line.substr(target, address - target) + small[index] + ';';
}

}  // namespace

void read_small_arguments(const hg_launch& grid, std::string& small) {
  small.assign(grid.argument_count, kNotSmall);
  for (int index = 0; index < grid.argument_count; ++index) {
    if (grid.sizes[index] > sizeof(uint32_t)) continue;
    uint32_t value = 0;
    std::memcpy(&value, grid.arguments[index], grid.sizes[index]);
    if (value <= kLargest) small[index] = static_cast<char>('0' + value);
  }
}

std::string ptx_with_constants(const hg_launch& grid, const std::string& small) {
  const std::string own = std::string(kEntry) + grid.name + "(";
  std::string result;
  std::string_view rest = grid.source;
  for (size_t start = 0; (start = rest.find(kEntry)) != std::string_view::npos;) {
    result += rest.substr(0, start);
    rest.remove_prefix(start);
    std::string_view entry = rest.substr(0, entry_length(rest));
    rest.remove_prefix(entry.size());
    if (!entry.starts_with(own)) continue;
    while (!entry.empty()) {
      const std::string line(entry.substr(0, entry.find('\n')));
      entry.remove_prefix(std::min(entry.size(), line.size() + 1));
      result += with_constant(line, small) + '\n';
    }
  }
  return result.append(rest);
}

}  // namespace halograd::internal
