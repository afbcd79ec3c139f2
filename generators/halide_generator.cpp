#include "generators/halide_generator.h"

#include <fstream>

#include "generators/device_kernels.h"
#include "generators/kernel_builder.h"
#include "generators/kernel_store.h"
#include "generators/kernel_target.h"
#include "generators/plan_op.h"
#include "schedules/gpu/grid.h"
#include "schedules/passes/paired_products.h"
#include "schedules/passes/passes.h"
#include "schedules/schedule.h"

namespace halograd::internal {
namespace {

using Halide::Internal::ArgInfoDirection;
using Halide::Internal::ArgInfoKind;

Halide::Target target_of(const KernelJob& job, const Halide::Target& target) {
  if (job.graph.kernel.paired == 0) return target;
  if (!target.has_feature(Halide::Target::AVX512_Skylake))
    throw DefinitionError(job.name +
                          " multiplies pairs of bf16, which needs a target with AVX-512");
  return target.with_feature(Halide::Target::AVX512_Zen4);
}

/// A kernel's Funcs, scheduled.
struct Scheduled {
  Scheduled(const KernelJob& job, const Knobs& knobs, const Halide::Target& target,
            bool for_planner)
      : lowering(job.graph, job.arithmetic, target, knobs),
        pipeline(schedule_kernel(lowering)),
        device_kernel{job.graph.kernel.pattern, gpu::buffers_of(lowering),
                      job.graph.kernel.in_place} {
    if (lowering.is_for_gpu()) {
      trust_planner(pipeline, target, {}, job.graph.has_authors_code());
      prepare_for_device(pipeline, device_kernel, target);
    } else if (for_planner) {
      trust_planner(pipeline, target, lowering.splat_strides(), job.graph.has_authors_code());
      take_stored_dtypes(pipeline, target, lowering.stored_dtypes(), lowering.usual_dtypes());
    }
    if (job.graph.kernel.paired != 0) lower_paired_products(pipeline);
  }

  Lowering lowering;
  Halide::Pipeline pipeline;
  DeviceKernel device_kernel;
};

class KernelGenerator : public Halide::Internal::AbstractGenerator {
 public:
  /// As Halide's command line asks for it. Its parameters are set before anything is scheduled.
  KernelGenerator(const KernelJob& job, const Halide::GeneratorContext& context)
      : job_(job), context_(context.with_target(FloatPolicy::strict(context.target()))) {
    const bool is_host = context.target() == Halide::get_host_target();
    target_.processors = is_host ? "host" : context.target().to_string();
  }

  KernelGenerator(const KernelJob& job, const Knobs& knobs, const std::string& target)
      : job_(job), context_(kernel_target(target)) {
    scheduled_ = std::make_unique<Scheduled>(job, knobs, target_of(job, context_.target()), true);
  }

  Scheduled& scheduled() {
    if (scheduled_ != nullptr) return *scheduled_;
    CompileTarget target = target_;
    if (!is_shipped_) target.processors = context_.target().to_string();
    const KernelBuilder builder(target);
    const auto& [isa, machine] = *builder.machines().begin();
    const Knobs knobs = with_settings(builder.knobs(job_, isa), settings_, job_, machine);
    scheduled_ = std::make_unique<Scheduled>(job_, knobs, context().target(), is_shipped_);
    return *scheduled_;
  }

  std::string name() override { return job_.name; }
  [[nodiscard]] Halide::GeneratorContext context() const override {
    return context_.with_target(target_of(job_, context_.target()));
  }
  Halide::Pipeline build_pipeline() override { return scheduled().pipeline; }

  std::vector<ArgInfo> arginfos() override {
    std::vector<ArgInfo> infos;
    for (const Halide::Parameter& input : scheduled().lowering.parameters()) {
      infos.push_back({input.name(),
                       ArgInfoDirection::Input,
                       input.is_buffer() ? ArgInfoKind::Buffer : ArgInfoKind::Scalar,
                       {input.type()},
                       input.dimensions()});
    }
    for (const Func& output : scheduled().pipeline.outputs()) {
      infos.push_back({output.name(), ArgInfoDirection::Output, ArgInfoKind::Buffer, output.types(),
                       output.dimensions()});
    }
    return infos;
  }

  std::vector<Halide::Parameter> input_parameter(const std::string& name) override {
    return named(scheduled().lowering.parameters(), name);
  }
  std::vector<Func> output_func(const std::string& name) override {
    return named(scheduled().pipeline.outputs(), name);
  }

  void set_generatorparam_value(const std::string& name, const std::string& value) override {
    if (name == "table") {
      target_.tables.emplace_back(value);
    } else if (name != "shipped") {
      settings_[name] = value;
    } else if (value != "true" && value != "false") {
      refuse("shipped=" + value + ", only true or false");
    } else if (context_.target().has_gpu_feature()) {
      refuse("shipped for a device; the build leaves that code in its .src files");
    } else {
      is_shipped_ = value == "true";
      if (is_shipped_)
        context_ = context_.with_target(kernel_target(halide_targets(target_).begin()->second));
    }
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
  CompileTarget target_;
  Settings settings_;
  bool is_shipped_ = false;
  std::unique_ptr<Scheduled> scheduled_;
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
      if (generator_name(job) == name) return std::make_unique<KernelGenerator>(job, context);
    }
    return nullptr;
  }

 private:
  const std::vector<KernelJob>& jobs_;
};

}  // namespace

void compile_kernel(const KernelJob& job, const Knobs& knobs, const std::string& symbol,
                    const std::string& target, const std::string& stem) {
  try {
    KernelGenerator generator(job, knobs, target);
    const std::string settings = symbol + generator.context().target().to_string();
    if (generator.context().target().has_gpu_feature()) {
      return compile_for_device(generator.build_pipeline(), settings,
                                generator.scheduled().device_kernel, stem,
                                [&] { return generator.build_module(symbol); });
    }
    compile_or_reuse(generator.build_pipeline(), settings, stem, [&] {
      Halide::Module module = generator.build_module(symbol);
      // The runtime never reads the metadata, whose names the linker cannot drop.
      module.functions().back().linkage = Halide::LinkageType::ExternalPlusArgv;
      std::ofstream(stem + ".txt") << loop_nest(module);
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
