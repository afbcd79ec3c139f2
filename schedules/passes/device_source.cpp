#include "schedules/passes/device_source.h"

#include <regex>
#include <sstream>
#include <utility>

namespace halograd::internal {
namespace {

constexpr const char* kConversions = R"(
float hg_from_f16(ushort bits) { return vload_half(0, (const __private half*)&bits); }
ushort hg_to_f16(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
)";

// Halide's own do not compile in 64 bits, and read the old value with no atomic operation.
constexpr const char* kAtomics = R"(
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define HG_ATOMIC(name, real, word, exchange, updated) \
  void name(__global real* place, real term) { \
    for (word seen, found = 0;; ) { \
      seen = found; \
      const real before = as_##real(seen); \
      found = exchange((volatile __global word*)place, seen, as_##word(updated)); \
      if (found == seen) return; \
    } \
  }
HG_ATOMIC(hg_atomic_add_f32, float, uint, atomic_cmpxchg, before + term)
HG_ATOMIC(hg_atomic_add_f64, double, ulong, atom_cmpxchg, before + term)
HG_ATOMIC(hg_atomic_add_i64, long, ulong, atom_cmpxchg, seen + as_ulong(term))
HG_ATOMIC(hg_atomic_max_f32, float, uint, atomic_cmpxchg, (term < before || isnan(before) ? before : term))
HG_ATOMIC(hg_atomic_max_f64, double, ulong, atom_cmpxchg, (term < before || isnan(before) ? before : term))
HG_ATOMIC(hg_atomic_max_i64, long, ulong, atom_cmpxchg, max(before, term))
)";

void replace_all(std::string& text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

/// A buffer may start anywhere in a cl_mem, which OpenCL 1.2 can only say in a second parameter.
std::string with_offsets(const std::string& source) {
  static const std::regex kBuffer(R"( (__address_space_\w+) (?:const )?(\w+) \*restrict (\w+),)");
  std::istringstream lines(source);
  std::string result;
  std::string pointers;
  for (std::string line; std::getline(lines, line);) {
    std::smatch parts;
    if (line.starts_with(" __address_space_") && std::regex_match(line, parts, kBuffer)) {
      pointers += parts.format(" $1 $2* $3 = ($1 $2*)($3_memory + $3_offset);\n");
      line = parts.format(" $1 char* $3_memory, const long $3_offset,");
    }
    result += line + '\n';
    if (line == "{") result += std::exchange(pointers, "");
  }
  return result;
}

/// With no comments and no indentation, which are a quarter of a pack.
std::string compacted(const std::string& source) {
  std::istringstream lines(source);
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find("//")));
    const size_t start = result.size();
    for (std::string word; words >> word;) {
      if (result.size() > start && result.back() != ',') result += ' ';
      result += word;
    }
    if (result.size() > start) result += '\n';
  }
  return result;
}

/// LLVM starts the name of each parameter with that of its kernel.
std::string with_short_parameters(std::string source) {
  const std::string_view entry = ".entry ";
  for (size_t at = source.find(entry); at != std::string::npos; at = source.find(entry, at)) {
    at += entry.size();
    replace_all(source, source.substr(at, source.find('(', at) - at) + "_param_", "arg");
  }
  return source;
}

}  // namespace

std::string finished_ptx(std::string source, bool in_place) {
  // Such a load may move behind any store.
  if (in_place) replace_all(source, "ld.global.nc.", "ld.global.");
  return compacted(with_short_parameters(std::move(source)));
}

std::string finished_opencl(std::string source) {
  replace_all(source, "FP_CONTRACT ON", "FP_CONTRACT OFF");
  std::string helpers = kConversions;
  if (source.find("hg_atomic_") != std::string::npos) {
    static const std::regex kUpdate(R"(\w+ (\w+) = (hg_atomic_\w+)\((.+)\);\s*(.+) = \1;)");
    source = std::regex_replace(source, kUpdate, "$2(&$4, $3);");
    helpers += kAtomics;
  }
  replace_all(source, "__kernel void _at_least_one_kernel(int x) { }\n", helpers);
  return compacted(with_offsets(source));
}

}  // namespace halograd::internal
