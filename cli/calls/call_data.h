#pragma once

#include "cli/calls/call_spec.h"

namespace halograd::tuner {

enum class Pass : uint8_t { Forward, Backward };

/// Random tensors for a call, from the domains that the op's definition states.
class CallData {
 public:
  explicit CallData(const CallSpec& spec, Device device = {}, uint64_t seed = 1);

  /// It has one if the spec allows it and an output is differentiable. The first gets a cotangent.
  [[nodiscard]] bool has_backward() const { return !cotangents_.empty(); }
  /// `op` is the spec's op, or a copy with other kernels.
  void run(const Op& op, Pass pass) const;
  /// All that the pass writes, each dense, on the CPU and in f32 or f64.
  /// States start alike each time.
  [[nodiscard]] Tensors results(const Op& op, Pass pass) const;
  /// The difference that two right results may have, relative to their largest value.
  [[nodiscard]] double tolerance() const { return tolerance_; }

 private:
  Tensor draw(DType dtype, const Sizes& shape, const Sizes& strides, double low, double high,
              Device device);

  uint64_t random_;
  double tolerance_ = 0;
  Arguments arguments_;
  std::vector<size_t> states_;
  Arguments unchanged_;  ///< With copies of the states, which run() leaves alone.
  Slots outputs_;
  Slots cotangents_;
};

}  // namespace halograd::tuner
