// The host code around a GPU kernel.
#include "ops/ir/graph.h"
#include "schedules/passes/gpu_passes.h"

namespace halograd::internal::gpu {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;
using Halide::Handle;
using Halide::Int;

class DevicePasses : public IRMutator {
 public:
  DevicePasses(Buffers buffers, bool is_cuda) : buffers_(std::move(buffers)), is_cuda_(is_cuda) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& body) override {
    return fit_to_backend(split_into_lanes(body, buffers_), is_cuda_);
  }

 private:
  Buffers buffers_;
  bool is_cuda_;
};

[[noreturn]] void refuse_work_on_host() {
  throw DefinitionError("its GPU schedule leaves work to the host");
}

/// Takes Halide's device runtime out of the host code. All memory is the device's, so scratch comes
/// from the context's allocator as on the CPU, and nothing is ever copied.
class LaunchThroughContext : public IRMutator {
 public:
  explicit LaunchThroughContext(const std::string& source) : source_(StringImm::make(source)) {}

 protected:
  using IRMutator::visit;

  Stmt visit(const Allocate* allocate) override {
    scratch_.insert(allocate->name);
    return Allocate::make(allocate->name, allocate->type, Halide::MemoryType::Heap,
                          allocate->extents, const_true(), mutate(allocate->body));
  }

  Stmt visit(const LetStmt* let) override {
    Stmt body = mutate(let->body);
    if (let->value.type().is_handle() && !stmt_uses_var(body, let->name)) return body;
    return LetStmt::make(let->name, mutate(let->value), body);
  }

  Expr visit(const Load* load) override {
    if (load->param.defined() || scratch_.contains(load->name)) refuse_work_on_host();
    return IRMutator::visit(load);
  }

  Expr visit(const Call* call) override {
    const std::string& name = call->name;
    if (name == "halide_cuda_run" || name == "halide_opencl_run") return launch(call->args);
    if (name == "halide_copy_to_host" || name == "halide_device_and_host_malloc")
      refuse_work_on_host();
    static const std::set<std::string> kUnneeded = {"halide_copy_to_device",
                                                    "halide_device_malloc",
                                                    "halide_device_free",
                                                    "halide_cuda_initialize_kernels",
                                                    "halide_opencl_initialize_kernels",
                                                    Call::buffer_set_device_dirty};
    if (kUnneeded.contains(name) || call->is_intrinsic(Call::register_destructor)) return 0;
    return IRMutator::visit(call);
  }

 private:
  /// `run` holds the module's state, the name, 7 sizes, and then 3 lists that end in a zero.
  Expr launch(std::vector<Expr> run) const {
    Expr& list = run[run.size() - 2];
    std::vector<Expr> arguments = list.as<Call>()->args;
    for (Expr& argument : arguments) {
      const auto* buffer = argument.as<Variable>();
      if (buffer == nullptr) continue;
      const std::string name = buffer->name.substr(0, buffer->name.rfind('.'));
      const Expr address = scratch_.contains(name) ? Variable::make(Handle(), name)
                                                   : Call::make(Handle(), Call::buffer_get_host,
                                                                {argument}, Call::Extern);
      argument = Call::make(Handle(), Call::make_struct, {address}, Call::Intrinsic);
    }
    list = Call::make(Handle(), Call::make_struct, arguments, Call::Intrinsic);
    run[0] = source_;
    run.insert(run.begin(), Halide::user_context_value());
    run.emplace_back(static_cast<int>(arguments.size()) - 1);
    return Call::make(Int(32), "hg_hook_launch", run, Call::Extern);
  }

  Expr source_;
  std::set<std::string> scratch_;
};

}  // namespace

void add_passes(Halide::Pipeline& pipeline, const Buffers& buffers, bool is_cuda) {
  pipeline.add_custom_lowering_pass(new DevicePasses(buffers, is_cuda));
}

Halide::Module launcher(const Halide::Module& module, const std::string& source) {
  Halide::Target host = module.target();
  host.set_features({Halide::Target::CUDA, Halide::Target::OpenCL}, false);
  // Indices have 32 bits, but scratch may still have more than 2^31 bytes.
  host.set_feature(Halide::Target::LargeBuffers);
  Halide::Module result(module.name(), host);
  result.set_any_strict_float(module.any_strict_float());
  for (LoweredFunc function : module.functions()) {
    function.body = LaunchThroughContext(source).mutate(function.body);
    result.append(function);
  }
  return result;
}

}  // namespace halograd::internal::gpu
