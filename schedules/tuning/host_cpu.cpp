#include "schedules/tuning/host_cpu.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>

namespace halograd::internal {
namespace {

/// The field's first value, in lower-case letters and digits.
std::string cpu_info(const std::string& field) {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find_first_not_of(" \t", field.size());
    if (!line.starts_with(field) || colon == std::string::npos || line[colon] != ':') continue;
    std::string value;
    for (const unsigned char letter : line.substr(colon)) {
      if (std::isalnum(letter) != 0) value += static_cast<char>(std::tolower(letter));
    }
    return value == "authenticamd" ? "amd" : value == "genuineintel" ? "intel" : value;
  }
  return "";
}

int cache_bytes(int level, int assumed) {
  constexpr long kLargest = 1 << 28;
  const long bytes = sysconf(level);
  return bytes > 0 ? static_cast<int>(std::min(bytes, kLargest)) : assumed;
}

}  // namespace

Machine as_this_processor(Machine machine) {
  for (const char* field : {"vendor_id", "cpu family", "model", "CPU implementer", "CPU part"}) {
    if (const std::string value = cpu_info(field); !value.empty()) machine.name += "/" + value;
  }
#ifdef _SC_LEVEL1_DCACHE_SIZE
  machine.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, machine.l1_bytes);
  machine.l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, machine.l2_bytes);
#endif
  return machine;
}

}  // namespace halograd::internal
