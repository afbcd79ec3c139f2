#include "schedules/passes/passes.h"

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

}  // namespace

std::string loop_nest(const Halide::Module& module) {
  LoopNestPrinter printer;
  module.get_conceptual_stmt().accept(&printer);
  return printer.text();
}

}  // namespace halograd::internal
