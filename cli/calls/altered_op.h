#pragma once

#include "halograd/op.h"
#include "ops/ir/op_kernels.h"
#include "runtime/packs/registry.h"

namespace halograd::tuner {

/// A copy of an op whose kernels can be replaced, until it is first called.
class AlteredOp {
 public:
  explicit AlteredOp(const Op& original) : op_(original.loaded()), file_(*op_.file) {
    for (const internal::OpKernel& each : kernels()) {
      const auto count = static_cast<size_t>(int64_t{1} + std::ranges::max(each.kernel->entries));
      if (count > table_.size()) table_.assign(file_.kernels, file_.kernels + count);
    }
    op_.file = &file_;
  }
  AlteredOp(const AlteredOp&) = delete;
  AlteredOp& operator=(const AlteredOp&) = delete;
  ~AlteredOp() = default;

  [[nodiscard]] Op op() const { return Op(op_); }
  [[nodiscard]] std::vector<internal::OpKernel> kernels() { return internal::kernels_of(op_); }

  /// With ShapeClass::Any it replaces the kernels of all classes.
  void replace(size_t number, internal::Arithmetic arithmetic, internal::ShapeClass shapes,
               hg_kernel code) {
    internal::Kernel& kernel = *kernels().at(number).kernel;
    if (shapes == internal::ShapeClass::Any) kernel.entries.resize(internal::kArithmetics);
    internal::set_entry(kernel, arithmetic, shapes, static_cast<int>(table_.size()));
    table_.push_back(code);
    file_.kernels = table_.data();
  }

 private:
  internal::LoadedOp op_;
  hg_op_file file_;
  std::vector<hg_kernel> table_;
};

}  // namespace halograd::tuner
