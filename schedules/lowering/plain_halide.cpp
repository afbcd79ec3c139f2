// Kernels for an algorithm in plain Halide: the algorithm, its derivatives, and their
// autoschedules.
#include <dlfcn.h>

#include <filesystem>

#include "halograd/plain.h"
#include "ops/math/vector_math.h"
#include "schedules/lowering/halide_adjoints.h"
#include "schedules/lowering/stages.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;

/// Brings code that did not come from the DSL under the floating-point policy.
class ApplyPolicy : public IRMutator {
 public:
  explicit ApplyPolicy(const FloatPolicy& policy) : policy_(policy) {}

 protected:
  using IRMutator::visit;

  Expr visit(const LE* op) override {
    return FloatPolicy::less_equal(mutate(op->a), mutate(op->b));
  }
  Expr visit(const GE* op) override {
    return FloatPolicy::less_equal(mutate(op->b), mutate(op->a));
  }

  Expr visit(const Call* call) override {
    const bool is_exp = call->name == "exp_f32" || call->name == "exp_f64";
    const bool is_log = call->name == "log_f32" || call->name == "log_f64";
    if (!is_exp && !is_log) return IRMutator::visit(call);
    return common_subexpression_elimination(
        (is_exp ? vector_exp : vector_log)(policy_, mutate(call->args[0])));
  }

 private:
  const FloatPolicy& policy_;
};

void load_autoscheduler(std::string name) {
  std::transform(name.begin(), name.end(), name.begin(),
                 [](unsigned char c) { return std::tolower(c); });
  Dl_info halide{};
  dladdr(reinterpret_cast<void*>(&Halide::load_plugin), &halide);
  Halide::load_plugin(
      std::filesystem::path(halide.dli_fname).replace_filename("libautoschedule_" + name + ".so"));
}

/// An autoscheduler picks tails that hold only for sizes of at least a tile, and does not say so.
void guard_all_tails(Function& function) {
  const auto guard = [](Halide::Internal::Definition& definition) {
    for (Split& split : definition.schedule().splits()) {
      if (split.split_type == Split::SplitVar) split.tail = Halide::TailStrategy::GuardWithIf;
    }
  };
  guard(function.definition());
  for (int update = 0; update < static_cast<int>(function.updates().size()); ++update) {
    guard(function.update(update));
    // Else Halide warns of each update that the autoscheduler left as it is.
    function.update(update).schedule().touched() = true;
  }
}

using Gives = ir::Plain::Gives;

class PlainKernel {
 public:
  explicit PlainKernel(Lowering& lowering)
      : lowering_(lowering),
        kernel_(lowering.kernel()),
        function_(*kernel_.plain),
        id_(kernel_.nodes_of<ir::Plain>().at(0)),
        node_(kernel_.graph[id_]),
        plain_(node_.as<ir::Plain>()) {}

  void define(DeviceSchedule on_device) {
    const size_t operand = plain_.operand;
    const std::vector<int>& axes =
        plain_.gives == Gives::Gradient ? function_.operand_axes[operand] : function_.result_axes;
    const Func result = plain_.gives == Gives::Result ? run_algorithm().first : derivative(operand);
    lowering_.provide(id_, [this, result, axes](const Point& point) -> Expr {
      std::vector<Expr> at;
      at.reserve(axes.size());
      for (const int axis : axes) at.push_back(point.at.at(kernel_.loop_of(axis)));
      return result(at);
    });
    const Func output = lowering_.define_output(kernel_.output_groups()[0]);
    if (on_device != nullptr) {
      for (const Function& function : functions_of(output)) {
        if (function.has_update_definition() || function.same_as(output.function()))
          on_device(lowering_, Func(function));
      }
    } else if (lowering_.real().bits() == 32) {
      autoschedule(output);
    } else {
      // The checks cannot evaluate Halide code, so they take this kernel as their reference.
      for (const Function& function : functions_of(output)) {
        if (function.has_update_definition()) Func(function).compute_root();
      }
    }
    ApplyPolicy policy(lowering_.policy());
    for (Function& function : functions_of(output)) {
      guard_all_tails(function);
      function.mutate(&policy);
    }
  }

 private:
  [[nodiscard]] std::vector<Expr> extents_of(const std::vector<int>& axes) const {
    std::vector<Expr> extents;
    extents.reserve(axes.size());
    for (const int axis : axes) extents.push_back(lowering_.extent(kernel_.loop_of(axis)));
    return extents;
  }

  /// Derivatives multiply zeros with values from just outside, so their reads are clamped.
  Func read(NodeId value, const std::vector<int>& axes, const std::string& name) {
    std::vector<Var> args;
    Point point;
    for (const int axis : axes) {
      const int loop = kernel_.loop_of(axis);
      args.push_back(Lowering::var(loop));
      point.at[loop] = plain_.gives == Gives::Result
                           ? Expr(args.back())
                           : clamp(likely(args.back()), 0, lowering_.extent(loop) - 1);
    }
    Func func(name);
    func(args) = lowering_.value(value, point);
    return func;
  }

  std::pair<Func, dsl::PlainOperands> run_algorithm() {
    dsl::PlainOperands operands{lowering_.real()};
    for (size_t operand = 0; operand < function_.operand_axes.size(); ++operand) {
      const std::vector<int>& axes = function_.operand_axes[operand];
      operands.funcs.push_back(
          read(node_.args[operand], axes, "operand_" + std::to_string(operand)));
      operands.extents.push_back(extents_of(axes));
    }
    const Func result = std::any_cast<dsl::PlainAlgorithm>(function_.algorithm)(operands);
    if (!result.defined() ||
        result.dimensions() != static_cast<int>(function_.result_axes.size()) ||
        result.outputs() != 1 || result.type() != lowering_.real()) {
      throw DefinitionError(
          "the algorithm of plain() must give a Func of real_type with one Var for each axis");
    }
    return {result, operands};
  }

  Func derivative(size_t operand) {
    const auto [result, operands] = run_algorithm();
    const Func source = operands[operand];
    const std::vector<int>& source_axes = function_.operand_axes[operand];
    make_differentiable(result, source);
    if (plain_.gives == Gives::Gradient) {
      return halide_adjoint(result, read(node_.args.back(), function_.result_axes, "cotangent"),
                            extents_of(function_.result_axes), source);
    }
    // Halide has no forward mode. But the gradient is linear in the cotangent, so its own gradient
    // with respect to that is the tangent.
    Func cotangent("cotangent");
    cotangent(result.args()) = FloatPolicy::constant(lowering_.real(), 0);
    const Func gradient =
        halide_adjoint(result, cotangent, extents_of(function_.result_axes), source);
    return halide_adjoint(gradient, read(node_.args.back(), source_axes, "tangent"),
                          extents_of(source_axes), cotangent);
  }

  void autoschedule(Func output) const {
    const Knobs& knobs = lowering_.knobs();
    std::vector<int> sizes(kernel_.kernel.loops.size(), knobs.typical_size);
    for (const auto& [axis, size] : function_.typical_sizes) {
      if (kernel_.loop_of(axis) != kNone) sizes[kernel_.loop_of(axis)] = size;
    }
    const auto region_of = [&](int buffer) {
      Halide::Region region;
      for (const AxisSet dim : kernel_.kernel.buffers[buffer].dims)
        region.emplace_back(0, sizes[members(dim)[0]]);
      return region;
    };
    std::vector<Halide::Parameter> parameters = lowering_.parameters();
    for (size_t index = 0; index < parameters.size() && !parameters[index].is_buffer(); ++index) {
      parameters[index].set_estimate(
          make_const(parameters[index].type(), index < sizes.size() ? sizes[index] : 1));
    }
    for (int buffer = 0; buffer < static_cast<int>(kernel_.values.size()); ++buffer) {
      if (kernel_.values[buffer] == kNone) {
        Halide::ImageParam(lowering_.input(buffer)).set_estimates(region_of(buffer));
      } else {
        output.set_estimates(region_of(buffer));
      }
    }
    const std::string name = knobs.autoscheduler == 0 ? function_.autoscheduler
                                                      : kAutoschedulers.at(knobs.autoscheduler - 1);
    load_autoscheduler(name);
    Halide::Pipeline(output).apply_autoscheduler(
        lowering_.target(), {name, {{"parallelism", std::to_string(knobs.autoschedule_tasks)}}});
  }

  Lowering& lowering_;
  const KernelGraph& kernel_;
  const PlainFunction& function_;
  NodeId id_;
  Node node_;
  ir::Plain plain_;
};

}  // namespace

void schedule_plain(Lowering& lowering, DeviceSchedule on_device) {
  PlainKernel(lowering).define(on_device);
}

}  // namespace halograd::internal
