// The tape. Ops record themselves on it when an argument comes from Tensor::with_grad().
#pragma once

#include "halograd/tensor.h"

namespace halograd {

struct GradOptions {
  /// One for each output. It may be left out for an output of one element.
  Tensors grad_outputs;
  /// Records the backward pass too, so that its results can be differentiated again.
  bool create_graph = false;
  /// Keeps the saved tensors for another call. Implied by `create_graph`.
  bool retain_graph = false;
  /// Gives zeros for an input that the outputs do not depend on, instead of an error.
  bool allow_unused = false;
  /// Spares a copy where a gradient equals another, or one of `grad_outputs`, or repeats its
  /// elements. Do not write to such gradients.
  bool allow_views = false;
};

/// The gradient of `outputs` with respect to each of `inputs`.
HG_API Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

namespace internal {

/// Sets one of this thread's switches for as long as it lives.
class HG_API ScopedSwitch {
 public:
  ScopedSwitch(const ScopedSwitch&) = delete;
  ScopedSwitch& operator=(const ScopedSwitch&) = delete;
  ~ScopedSwitch() { flag_ = before_; }

 protected:
  ScopedSwitch(bool& flag, bool value) : flag_(flag), before_(flag) { flag = value; }

 private:
  bool& flag_;
  bool before_;
};

}  // namespace internal

/// Nothing is recorded.
class HG_API NoGrad : public internal::ScopedSwitch {
 public:
  explicit NoGrad(bool enabled = true);
};

/// Every op that has a composite VJP uses it instead of its kernels.
class HG_API UseCompositeVjps : public internal::ScopedSwitch {
 public:
  explicit UseCompositeVjps(bool enabled = true);
};

}  // namespace halograd
