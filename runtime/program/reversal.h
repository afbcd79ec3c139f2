// The reverse pass over a program, which appends the gradients to it. All front ends share it.
#pragma once

#include <map>
#include <set>

#include "runtime/program/tracer.h"

namespace halograd::internal {

class Reversal {
 public:
  /// Appends the gradients of an op's call, by parameter and entry. A missing one is zero.
  using VjpOfCall = std::vector<Values> (*)(Tracer& tracer, const Trace::Call& call,
                                            const Values& cotangents, const SlotFlags& wanted);

  /// For the gradients of `sources`, through the calls from `first_call` on.
  Reversal(Tracer& tracer, size_t first_call, const Values& sources, VjpOfCall vjp);

  void run(const Values& results, const Values& cotangents);
  /// None if it is zero. One value may be passed twice, and then the first gets all of it.
  Value take(Value source);

 private:
  void add(Value to, Value gradient);
  void reverse(const Trace::Call& call);
  Value reverse_view(const Trace::Call& view, Value gradient);

  Tracer& tracer_;
  size_t first_call_;
  VjpOfCall vjp_;
  std::set<int> moving_;  ///< The values that depend on a source.
  std::map<int, Value> gradients_;
};

/// Reverses a whole program. Gives the gradient of each of `sources`, which may be none.
Values pull_back(Tracer& tracer, const Values& results, const Values& cotangents,
                 const Values& sources, Reversal::VjpOfCall vjp);

}  // namespace halograd::internal
