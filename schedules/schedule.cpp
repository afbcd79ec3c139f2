#include "schedules/schedule.h"

#include "autodiff/halide_adjoints.h"
#include "schedules/gpu_grid.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.

class LoopNestPrinter : public IRVisitor {
 public:
  [[nodiscard]] const std::string& text() const { return text_; }

 protected:
  using IRVisitor::visit;

  void visit(const For* loop) override {
    if (is_gpu(loop->for_type)) {
      line(loop->for_type == ForType::GPUBlock ? "blocks" : "threads");
    } else {
      line((loop->for_type == ForType::Parallel ? "parallel " : "for ") + last_part(loop->name));
    }
    const ScopedValue<size_t> deeper(depth_, depth_ + 1);
    loop->body.accept(this);
  }

  void visit(const Store* store) override {
    const int lanes = store->value.type().lanes();
    line(store->name.substr(0, store->name.find_first_of("$.")) + "[...] = ..." +
         (lanes > 1 ? "  (" + std::to_string(lanes) + " lanes)" : ""));
  }

  void visit(const IfThenElse* branch) override { branch->then_case.accept(this); }

 private:
  static std::string last_part(std::string name) {
    if (name.ends_with(".rebased")) name.resize(name.rfind('.'));
    name = name.substr(name.rfind('.') + 1);
    return name.find('$') == std::string::npos ? name : "terms";
  }

  /// Unrolled copies of a line are shown once.
  void line(const std::string& content) {
    const std::string indented = std::string(2 * depth_, ' ') + content + "\n";
    if (!text_.ends_with("\n" + indented)) text_ += indented;
  }

  std::string text_;
  size_t depth_ = 0;
};

Halide::Pipeline schedule_for_gpu(Lowering& lowering) {
  switch (lowering.kernel().pattern) {
    case Pattern::Window:
      gpu::schedule_windows(lowering);
      break;
    case Pattern::RowFused:
    case Pattern::RowReduce:
    case Pattern::ColumnReduce:
      gpu::schedule_reductions(lowering);
      break;
    case Pattern::Contraction:
    case Pattern::SplitContraction:
      gpu::schedule_contraction(lowering);
      break;
    case Pattern::Scatter:
      gpu::schedule_scatter(lowering);
      break;
    case Pattern::Scan:
      gpu::schedule_scan(lowering);
      break;
    case Pattern::PlainHalide:
      schedule_plain(lowering);
      break;
    default:
      gpu::schedule_serially(lowering);
  }
  Halide::Pipeline pipeline = lowering.pipeline();
  // A warp would run all parts of a partitioned loop.
  for (const Func& output : pipeline.outputs()) {
    for (const Function& function : functions_of(output)) {
      if (function.is_pure() && !function.definition().schedule().touched()) continue;
      Func func(function);
      func.never_partition_all();
      for (int index = 0; index < func.num_update_definitions(); ++index)
        func.update(index).never_partition_all();
    }
  }
  return pipeline;
}

}  // namespace

std::string loop_nest(const Stmt& body) {
  LoopNestPrinter printer;
  body.accept(&printer);
  return printer.text();
}

Halide::Pipeline schedule_kernel(Lowering& lowering) {
  if (lowering.is_for_gpu()) return schedule_for_gpu(lowering);
  switch (lowering.kernel().pattern) {
    case Pattern::Elementwise:
      schedule_elementwise(lowering);
      break;
    case Pattern::Window:
      schedule_window(lowering);
      break;
    case Pattern::RowFused:
      schedule_fused_rows(lowering);
      break;
    case Pattern::RowReduce:
    case Pattern::ColumnReduce:
      schedule_reductions(lowering);
      break;
    case Pattern::Contraction:
    case Pattern::SplitContraction:
      schedule_contraction(lowering);
      break;
    case Pattern::Winograd:
      schedule_winograd(lowering);
      break;
    case Pattern::Phases:
      schedule_phases(lowering);
      break;
    case Pattern::Depthwise:
      schedule_depthwise(lowering);
      break;
    case Pattern::Scatter:
      schedule_scatter(lowering);
      break;
    case Pattern::Scan:
      schedule_scan(lowering);
      break;
    case Pattern::Fallback:
      schedule_fallback(lowering);
      break;
    case Pattern::OwnSchedule:
      schedule_as_written(lowering);
      break;
    case Pattern::PlainHalide:
      schedule_plain(lowering);
      break;
  }
  return lowering.pipeline();
}

}  // namespace halograd::internal
