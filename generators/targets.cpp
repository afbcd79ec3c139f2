#include "generators/targets.h"

#include <sstream>

#include "Halide.h"
#include "halograd/internal/pack.h"

namespace halograd::internal {
namespace {

int isa_of(const Halide::Target& target) {
  if (target.has_feature(Halide::Target::AVX512_Skylake)) return HG_ISA_AVX512;
  return target.has_feature(Halide::Target::AVX2) ? HG_ISA_AVX2 : HG_ISA_BASELINE;
}

/// With host code that any processor of the `host` target's kind can run.
std::string device_target(const std::string& device, const std::string& host) {
  const Halide::Target full(host);
  const std::string baseline = Halide::Target(full.os, full.arch, full.bits).to_string();
  if (device == "cuda") return baseline + "-cuda-cuda_capability_80";
  if (device == "opencl") return baseline + "-opencl-cl_doubles";
  throw DefinitionError("the device '" + device + "' is neither cuda nor opencl");
}

std::map<int, std::string> resolve_targets(const std::string& targets) {
  using Halide::Target;
  if (targets == "portable" || targets == "host") {
    const Target host = Halide::get_host_target();
    if (host.arch != Target::X86) return resolve_targets("arm-64-linux");
    const std::string baseline = "x86-64-linux";
    const std::string avx2 = baseline + "-sse41-avx-avx2-f16c-fma";
    const std::string avx512 = avx2 + "-avx512-avx512_skylake";
    if (targets == "portable") return resolve_targets(baseline + "," + avx2 + "," + avx512);
    // No more than the runtime checks for, so that another processor is refused and never crashes.
    return resolve_targets(host.has_feature(Target::AVX512_Skylake) ? avx512
                           : host.has_feature(Target::AVX2)         ? avx2
                                                                    : baseline);
  }
  std::map<int, std::string> by_isa;
  std::istringstream names(targets);
  for (std::string name; std::getline(names, name, ',');) {
    if (!Target::validate_target_string(name))
      throw DefinitionError("'" + name + "' is not a Halide target");
    const Target target(name);
    if (!by_isa.emplace(isa_of(target), target.to_string()).second)
      throw DefinitionError("two of the targets " + targets + " have one instruction set");
  }
  return by_isa;
}

}  // namespace

std::map<int, std::string> halide_targets(const CompileTarget& target) {
  std::map<int, std::string> targets = resolve_targets(target.processors);
  if (targets.empty()) throw DefinitionError("no target is named");
  if (!target.is_for_device()) return targets;
  return {{HG_ISA_BASELINE, device_target(target.device, targets.begin()->second)}};
}

Machine machine_of(const std::string& target) {
  const Halide::Target parsed(target);
  if (parsed.has_gpu_feature())
    return {.name = parsed.has_feature(Halide::Target::CUDA) ? "cuda" : "opencl"};
  const bool is_arm = parsed.arch == Halide::Target::ARM;
  const int vector_bytes = 4 * parsed.natural_vector_size<float>();
  const std::string isa = std::array{"baseline", "avx2", "avx512"}.at(isa_of(parsed));
  return {.name = "cpu/" + (is_arm ? "arm64" : isa),
          .vector_bytes = vector_bytes,
          .vector_registers = is_arm || vector_bytes == 64 ? 32 : 16};
}

}  // namespace halograd::internal
