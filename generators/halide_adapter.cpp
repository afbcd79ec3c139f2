#include "generators/halide_adapter.h"

#include <fstream>

#include "generators/device_kernels.h"
#include "generators/kernel_store.h"
#include "generators/kernel_target.h"
#include "halograd/internal/pack.h"
#include "schedules/schedule.h"

namespace halograd::internal {
namespace {

using Halide::Internal::ArgInfoDirection;
using Halide::Internal::ArgInfoKind;

class KernelGenerator : public Halide::Internal::AbstractGenerator {
 public:
  KernelGenerator(const KernelJob& job, const Knobs& knobs, const Halide::GeneratorContext& context,
                  bool for_planner)
      : job_(job),
        context_(context.with_target(FloatPolicy::strict(context.target()))),
        lowering_(job.graph, job.arithmetic, context_.target(), knobs),
        pipeline_(schedule_kernel(lowering_)) {
    if (lowering_.is_for_gpu()) {
      trust_planner(pipeline_, context_.target(), {}, job.graph.has_authors_code());
      prepare_for_device(pipeline_, device_kernel(), context_.target());
    } else if (for_planner) {
      trust_planner(pipeline_, context_.target(), lowering_.splat_strides(),
                    job.graph.has_authors_code());
    }
  }

  [[nodiscard]] DeviceKernel device_kernel() const {
    return {job_.graph.kernel.pattern, lowering_.buffers_of_any_format(),
            job_.graph.kernel.in_place};
  }

  std::string name() override { return job_.name; }
  [[nodiscard]] Halide::GeneratorContext context() const override { return context_; }
  Halide::Pipeline build_pipeline() override { return pipeline_; }

  std::vector<ArgInfo> arginfos() override {
    std::vector<ArgInfo> infos;
    for (const Halide::Parameter& input : lowering_.parameters()) {
      infos.push_back({input.name(),
                       ArgInfoDirection::Input,
                       input.is_buffer() ? ArgInfoKind::Buffer : ArgInfoKind::Scalar,
                       {input.type()},
                       input.dimensions()});
    }
    for (const Func& output : pipeline_.outputs()) {
      infos.push_back({output.name(), ArgInfoDirection::Output, ArgInfoKind::Buffer, output.types(),
                       output.dimensions()});
    }
    return infos;
  }

  std::vector<Halide::Parameter> input_parameter(const std::string& name) override {
    return named(lowering_.parameters(), name);
  }
  std::vector<Func> output_func(const std::string& name) override {
    return named(pipeline_.outputs(), name);
  }

  void set_generatorparam_value(const std::string& name, const std::string& /*value*/) override {
    refuse("the generator parameter " + name);
  }
  void set_generatorparam_value(const std::string& name,
                                const Halide::LoopLevel& /*level*/) override {
    refuse("the generator parameter " + name);
  }
  void bind_input(const std::string& /*name*/,
                  const std::vector<Halide::Parameter>& /*v*/) override {
    refuse("bound inputs");
  }
  void bind_input(const std::string& /*name*/, const std::vector<Func>& /*v*/) override {
    refuse("bound inputs");
  }
  void bind_input(const std::string& /*name*/, const std::vector<Expr>& /*v*/) override {
    refuse("bound inputs");
  }
  bool emit_cpp_stub(const std::string& /*path*/) override { return false; }
  bool emit_hlpipe(const std::string& /*path*/) override { return false; }
  [[nodiscard]] bool allow_out_of_order_inputs_and_outputs() const override { return false; }

 private:
  template <class T>
  static std::vector<T> named(std::vector<T> all, const std::string& name) {
    std::erase_if(all, [&](const T& entry) { return entry.name() != name; });
    return all;
  }

  [[noreturn]] void refuse(const std::string& what) const {
    throw DefinitionError(job_.name + " does not take " + what);
  }

  const KernelJob& job_;
  Halide::GeneratorContext context_;
  Lowering lowering_;
  Halide::Pipeline pipeline_;
};

/// Halide refuses a name that starts with an underscore, or has two in a row.
std::string generator_name(const KernelJob& job) {
  std::string name;
  for (const char letter : job.name) {
    if (letter != '_' || !(name.empty() || name.ends_with('_'))) name += letter;
  }
  return name;
}

class KernelGenerators : public Halide::Internal::GeneratorFactoryProvider {
 public:
  explicit KernelGenerators(const std::vector<KernelJob>& jobs) : jobs_(jobs) {}

  [[nodiscard]] std::vector<std::string> enumerate() const override {
    std::vector<std::string> names;
    names.reserve(jobs_.size());
    for (const KernelJob& job : jobs_) names.push_back(generator_name(job));
    return names;
  }

  [[nodiscard]] Halide::Internal::AbstractGeneratorPtr create(
      const std::string& name, const Halide::GeneratorContext& context) const override {
    for (const KernelJob& job : jobs_) {
      if (generator_name(job) != name) continue;
      const Knobs knobs = default_knobs(machine_of(context.target().to_string()), job.arithmetic);
      return std::make_unique<KernelGenerator>(job, knobs, context, false);
    }
    return nullptr;
  }

 private:
  const std::vector<KernelJob>& jobs_;
};

int isa_of(const Halide::Target& target) {
  if (target.has_feature(Halide::Target::AVX512_Skylake)) return HG_ISA_AVX512;
  return target.has_feature(Halide::Target::AVX2) ? HG_ISA_AVX2 : HG_ISA_BASELINE;
}

}  // namespace

std::string device_target(const std::string& device, const std::string& host) {
  const Halide::Target full(host);
  const std::string baseline = Halide::Target(full.os, full.arch, full.bits).to_string();
  if (device == "cuda") return baseline + "-cuda-cuda_capability_80";
  if (device == "opencl") return baseline + "-opencl-cl_doubles";
  throw DefinitionError("the device '" + device + "' is neither cuda nor opencl");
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
  for (const std::string& name : Halide::Internal::split_string(targets, ",")) {
    if (!Target::validate_target_string(name))
      throw DefinitionError("'" + name + "' is not a Halide target");
    const Target target(name);
    if (!by_isa.emplace(isa_of(target), target.to_string()).second)
      throw DefinitionError("two of the targets " + targets + " have one instruction set");
  }
  return by_isa;
}

void compile_kernel(const KernelJob& job, const Knobs& knobs, const std::string& symbol,
                    const std::string& target, const std::string& stem) {
  try {
    KernelGenerator generator(job, knobs, Halide::GeneratorContext(kernel_target(target)), true);
    const std::string settings = symbol + generator.context().target().to_string();
    if (generator.context().target().has_gpu_feature()) {
      return compile_for_device(generator.build_pipeline(), settings, generator.device_kernel(),
                                stem, [&] { return generator.build_module(symbol); });
    }
    compile_or_reuse(generator.build_pipeline(), settings, stem, [&] {
      const Halide::Module module = generator.build_module(symbol);
      std::ofstream(stem + ".txt") << loop_nest(module.get_conceptual_stmt());
      module.compile({{Halide::OutputFileType::object, stem + ".o"}});
    });
  } catch (const Halide::Error& error) {
    throw DefinitionError(error_in(job.op, job.location, error.what()));
  } catch (const DefinitionError& error) {
    throw DefinitionError(error_in(job.op, job.location, error.what()));
  }
}

int halide_command_line(int argc, char** argv, const std::vector<KernelJob>& jobs) {
  return Halide::Internal::generate_filter_main(argc, argv, KernelGenerators(jobs));
}

}  // namespace halograd::internal
