#include "runtime/packs/isa.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "halograd/internal/pack.h"
#include "runtime/base/errors.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace halograd::internal {
namespace {

constexpr std::array<std::string_view, HG_ISA_COUNT> kNames = {"baseline", "avx2", "avx512"};

#if defined(__x86_64__)
/// LLVM takes each instruction set for a processor that has these too: Haswell, and Skylake.
bool has_companions_of_avx2() {
  const auto has = [](unsigned leaf, size_t word, unsigned bits) {
    std::array<unsigned, 4> words{};
    return __get_cpuid_count(leaf, 0, words.data(), &words[1], &words[2], &words[3]) != 0 &&
           (words.at(word) & bits) == bits;
  };
  return has(1, 2, bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT | bit_SSE4_2) &&
         has(7, 1, bit_BMI | bit_BMI2) && has(0x80000001, 2, bit_LZCNT);
}
#endif

/// Unlike Halide's own dispatch, the compiler's also asks whether the system saves the registers.
int processor_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !has_companions_of_avx2()) return HG_ISA_BASELINE;
  const bool skylake = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                       __builtin_cpu_supports("avx512cd");
  return skylake ? HG_ISA_AVX512 : HG_ISA_AVX2;
#else
  return HG_ISA_BASELINE;
#endif
}

int allowed_isa() {
  static const int of_processor = processor_isa();  // CPUID is slow in a virtual machine.
  const char* limit = std::getenv("HALOGRAD_ISA");
  if (limit == nullptr || *limit == '\0') return of_processor;
  const auto* named = std::find(kNames.begin(), kNames.end(), limit);
  if (named == kNames.end()) {
    fail("halograd", "HALOGRAD_ISA", "must be baseline, avx2 or avx512, not " + std::string(limit));
  }
  return std::min(of_processor, static_cast<int>(named - kNames.begin()));
}

}  // namespace

bool multiplies_bf16_pairs() {
#if defined(__x86_64__)
  // Those kernels are compiled for Zen 4, and Intel has had all of these since Sapphire Rapids.
  static const bool has_them =
      processor_isa() == HG_ISA_AVX512 && __builtin_cpu_supports("avx512bf16") &&
      __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") &&
      __builtin_cpu_supports("avx512ifma") && __builtin_cpu_supports("avx512vpopcntdq") &&
      __builtin_cpu_supports("gfni");
  const char* limit = std::getenv("HALOGRAD_ISA");
  return has_them && (limit == nullptr || *limit == '\0');
#else
  return false;
#endif
}

int choose_isa(std::string_view owner, const std::function<bool(int)>& is_built) {
  const int allowed = allowed_isa();
  for (int isa = allowed; isa >= 0; --isa) {
    if (is_built(isa)) return isa;
  }
  fail("pack", owner,
       "has no kernels for " + std::string(kNames.at(allowed)) +
           " or less, which is all that this processor and HALOGRAD_ISA allow; build it with "
           "HALOGRAD_TARGET=portable",
       ErrorKind::Unsupported);
}

}  // namespace halograd::internal
