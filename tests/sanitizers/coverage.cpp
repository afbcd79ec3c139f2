// Feeds GCC's coverage hooks to libFuzzer, so that one instrumented build serves tests and fuzzers.
#include <array>
#include <cstdint>

namespace {

/// libFuzzer takes whatever is in this section for counters.
[[gnu::section("__libfuzzer_extra_counters"),
  gnu::used]] alignas(64) std::array<uint8_t, 1 << 17> counters;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the compiler names them.
extern "C" {

void __wrap___sanitizer_cov_trace_pc() {
  const auto offset = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) -
                      reinterpret_cast<uintptr_t>(&counters);
  ++counters[(offset * 0x9e3779b97f4a7c15 >> 40) % counters.size()];
}

void __sanitizer_cov_trace_cmpf(float /*a*/, float /*b*/) {}
void __sanitizer_cov_trace_cmpd(double /*a*/, double /*b*/) {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
