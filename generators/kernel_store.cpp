#include "generators/kernel_store.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "ops/ir/serialize.h"

namespace halograd::internal {

namespace fs = std::filesystem;

/// The object comes last, so an entry that has it is whole.
constexpr std::array kSuffixes = {".src", ".txt", ".o"};

void compile_or_reuse(const Halide::Pipeline& pipeline, const std::string& settings,
                      const std::string& stem, const std::function<void()>& compile) {
  const char* store = std::getenv("HALOGRAD_KERNEL_CACHE");  // NOLINT(concurrency-mt-unsafe)
  if (store == nullptr || *store == '\0') return compile();

  std::vector<uint8_t> bytes;
  Halide::serialize_pipeline(pipeline, bytes);
  // The bytes hold Halide's version, but not our lowering passes.
  std::ostringstream key;
  key << std::hex << checksum(settings + HG_PASSES_HASH) << '-'
      << checksum(std::string(bytes.begin(), bytes.end()));
  const std::string stored = fs::path(store) / key.str();
  const auto options = fs::copy_options::overwrite_existing;
  if (fs::exists(stored + ".o")) {
    for (const char* suffix : kSuffixes) {
      if (fs::exists(stored + suffix)) fs::copy_file(stored + suffix, stem + suffix, options);
    }
    return;
  }
  compile();
  fs::create_directories(store);
  const std::string partial = stored + "." + std::to_string(getpid());
  for (const char* suffix : kSuffixes) {
    if (!fs::exists(stem + suffix)) continue;
    fs::copy_file(stem + suffix, partial, options);
    fs::rename(partial, stored + suffix);
  }
}

}  // namespace halograd::internal
