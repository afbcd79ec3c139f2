// What an op's definition says, evaluated plainly in f64.
#pragma once

#include "cli/check/array.h"

namespace halograd::check {

class Reference {
 public:
  struct Results {
    Arrays outputs;
    ArrayArguments arguments;  ///< With the states as the call leaves them.
  };

  Results forward(const internal::LoadedOp& op, const ArrayArguments& arguments);
  /// Undefined cotangents and tangents count as zero.
  ArraySlots vjp(const internal::LoadedOp& op, const ArrayArguments& arguments,
                 const Arrays& outputs, const Arrays& cotangents);
  Arrays jvp(const internal::LoadedOp& op, const ArrayArguments& arguments, const Arrays& outputs,
             const ArraySlots& tangents);
  /// The VJP by the op's composite rules.
  ArraySlots composite_vjp(const internal::LoadedOp& op, const ArrayArguments& arguments,
                           const Arrays& outputs, const Arrays& cotangents);
  bool indices_are_in_range(const internal::LoadedOp& op, const ArrayArguments& arguments);

  /// A hash of all comparisons so far. If it differs between two points, a kink lies between them.
  [[nodiscard]] uint64_t branches() const { return branches_; }

 private:
  Arrays run_call(const Trace& trace, const Trace::Call& call, const Arrays& values);
  /// Fills in `values`, and `tangents` if any of those is defined. Both are by the trace's ids.
  void run_trace(const Trace& trace, Arrays& values, Arrays& tangents);

  uint64_t branches_ = 0;
};

}  // namespace halograd::check
