// Fits a step's tensors to one of its forms. It drops unit dimensions, sorts the others by stride,
// merges them into the kernel's loops, and copies the tensors that still misfit.
#pragma once

#include "runtime/plan/copy.h"
#include "runtime/plan/geometry.h"
#include "runtime/plan/kernel_call.h"

namespace halograd::internal {

class Fit {
 public:
  /// A paired kernel needs the dimension along which its pairs lie.
  Fit(const Geometry& geometry, const Kernel& kernel, int paired_dim = kNone);

  /// Sends the tensors whose strides are too long for the kernel through copies.
  void stage_long_strides();

  [[nodiscard]] const Geometry& geometry() const { return *geometry_; }
  [[nodiscard]] const Kernel& kernel() const { return *kernel_; }
  [[nodiscard]] int64_t extent(size_t loop) const { return geometry_->size(loop_dims_[loop]); }
  /// The elements of all buffers.
  [[nodiscard]] int64_t touched() const;
  /// Of those, the ones that the innermost loop reads with gaps.
  [[nodiscard]] int64_t touched_with_gaps() const;
  /// The elements that are copied because of their strides, or that a device reads slowly for them.
  [[nodiscard]] int64_t copied() const { return copied_; }
  /// The size of all copies, those that convert included.
  [[nodiscard]] int64_t staged_bytes() const;
  /// Whether all extents and strides fit the kernel's 32 bits.
  [[nodiscard]] bool is_within_limits() const;

  /// Appends the copies and the call of `entry`.
  void emit(Plan& plan, hg_kernel entry) const;

 private:
  /// How one tensor reaches the kernel.
  struct Passage {
    std::vector<BufferDim> dims;
    DType dtype = DType::F32;
    bool staged = false;        ///< It goes through a dense copy.
    int64_t elements = 1;       ///< In that copy.
    std::vector<CopyDim> copy;  ///< From the tensor to that copy.
  };

  [[nodiscard]] bool is_on_device() const { return geometry_->call.op.device != Device::Kind::Cpu; }
  [[nodiscard]] bool is_too_long(const Passage& passage) const;
  [[nodiscard]] bool lies_inside(int a, int b) const;
  void fill_loops(size_t first);
  [[nodiscard]] Dims dims_along(AxisSet loops) const;
  [[nodiscard]] Passage direct(const Buffer& buffer) const;
  [[nodiscard]] Passage staged(const Buffer& buffer) const;
  [[nodiscard]] Passage passage_for(const Buffer& buffer);
  static Address stage(Plan& plan, const Passage& passage, const Geometry::View& source);

  std::unique_ptr<Geometry> geometry_;
  const Kernel* kernel_;
  std::vector<Dims> loop_dims_;
  std::vector<Passage> passages_;
  int64_t copied_ = 0;
};

}  // namespace halograd::internal
