// Calls a kernel through Halide's argv convention.
#pragma once

#include "halograd/internal/pack.h"
#include "runtime/plan/plan.h"

namespace halograd::internal {

/// Kernels count in 32 bits. This leaves room for rounding up to whole tiles and tasks.
constexpr int64_t kLargestExtent = (int64_t{1} << 31) - (1 << 20);

/// Longer loops run in pieces, and this bounds the size of their plans.
constexpr int64_t kMostElementsInPieces = int64_t{1} << 42;

[[noreturn]] void refuse_too_many_pieces(std::string_view op);

struct BufferDim {
  [[nodiscard]] bool fits() const {
    return extent <= kLargestExtent && std::abs(stride) <= kLargestExtent;
  }

  int64_t extent;
  int64_t stride;
};

/// A device's kernels count a whole buffer's elements and offsets in 32 bits too. This gives the
/// greater of those two needs, or some number beyond kMostElementsInPieces.
int64_t span_of(std::span<const BufferDim> dims);

/// Thrown for a kernel that returns kDeclined. The planner has something catch it.
struct Declined : std::exception {};

class KernelCall final : public Instruction {
 public:
  KernelCall(const Plan& plan, hg_kernel kernel, bool threaded)
      : op_(plan.op()), kernel_(kernel), threaded_(threaded), on_device_(plan.is_on_device()) {}

  void add_extent(int64_t extent) { extents_.push_back(narrowed(extent)); }
  void add_scalar(size_t place) { scalars_.push_back(place); }
  void add_buffer(Address address, std::span<const BufferDim> dims,
                  uint32_t stored = HG_STORED_AS_COMPUTED);
  /// Has the kernel pack the latest buffer only once in a program.
  void keep_buffer();
  void run(const RunState& state) const override;

 private:
  /// As halide_dimension_t, so that the runtime builds without Halide.
  struct Dimension {
    int32_t min, extent, stride;
    uint32_t flags;
  };
  struct Buffer {
    Address address;
    int32_t first_dim;
    int32_t rank;
    uint32_t stored;
  };

  [[nodiscard]] int32_t narrowed(int64_t value) const;
  template <bool OnDevice>
  [[gnu::always_inline]] inline int call(void* context, const RunState& state) const;
  [[gnu::noinline]] void run_on_device(const RunState& state) const;
  [[gnu::noinline]] void run_keeping(const RunState& state) const;
  [[noreturn]] void refuse(int status) const;

  std::string_view op_;
  hg_kernel kernel_;
  bool threaded_;
  bool on_device_;
  Address kept_;
  uint64_t kept_layout_ = 0;
  std::vector<int32_t> extents_;
  std::vector<size_t> scalars_;
  std::vector<Buffer> buffers_;
  std::vector<Dimension> dims_;
};

}  // namespace halograd::internal
