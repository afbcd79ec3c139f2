#include "generators/device_kernels.h"

#include <fstream>

#include "generators/kernel_store.h"
#include "ops/ir/graph.h"
#include "schedules/passes/device_source.h"
#include "schedules/passes/gpu_passes.h"
#include "schedules/passes/passes.h"

namespace halograd::internal {
namespace {

std::string device_source(const Halide::Module& module, bool in_place) {
  for (const Halide::Buffer<>& buffer : module.buffers()) {
    if (buffer.name().find("_gpu_source_kernels") == std::string::npos) continue;
    const std::string printed = static_cast<const char*>(buffer.data());
    return module.target().has_feature(Halide::Target::CUDA) ? finished_ptx(printed, in_place)
                                                             : finished_opencl(printed);
  }
  throw DefinitionError("its GPU schedule launches nothing");
}

void write_files(const Halide::Module& module, const DeviceKernel& kernel,
                 const std::string& stem) {
  const std::string source = device_source(module, kernel.in_place);
  std::ofstream(stem + ".src") << source;
  std::ofstream(stem + ".txt") << kernel.pattern << '\n' << loop_nest(module);

  gpu::launcher(module, source).compile({{Halide::OutputFileType::object, stem + ".o"}});
}

}  // namespace

void prepare_for_device(Halide::Pipeline& pipeline, const DeviceKernel& kernel,
                        const Halide::Target& target) {
  gpu::add_passes(pipeline, kernel.buffers, target.has_feature(Halide::Target::CUDA));
}

void compile_for_device(const Halide::Pipeline& pipeline, const std::string& settings,
                        const DeviceKernel& kernel, const std::string& stem,
                        const std::function<Halide::Module()>& lower) {
  std::string all = settings + HG_PASSES_HASH + kernel.pattern + (kernel.in_place ? '1' : '0');
  for (const std::string& buffer : kernel.buffers.of_any_format) all += ',' + buffer;
  for (const std::string& buffer : kernel.buffers.in_quads) all += ';' + buffer;
  compile_or_reuse(pipeline, all, stem, [&] { write_files(lower(), kernel, stem); });
}

}  // namespace halograd::internal
