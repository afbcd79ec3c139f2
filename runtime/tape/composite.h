// Composite rules. Each is first traced into a list of calls, which can then be run or handed out.
#pragma once

#include <functional>

#include "runtime/core/bound_call.h"

namespace halograd::internal {

using Value = Trace::Value;
using Values = std::vector<Value>;
using TraceArguments = std::vector<ArgumentOf<Value>>;

/// Whether a call in a trace rearranges or converts its first argument, and is no registered op.
inline bool is_view(const std::string& op) {
  return op == "permute" || op == "reshape" || op == "expand" || op == "narrow" || op == "_to_copy";
}

/// Appends calls to a trace, and infers the shape of each result.
class Tracer {
 public:
  Value input(TensorSpec spec);
  /// By value, since further calls move the others.
  [[nodiscard]] TensorSpec spec(Value value) const { return trace.values[value.id]; }
  [[nodiscard]] SpecArguments specs(const TraceArguments& arguments) const;

  Values call(const LoadedOp& op, TraceArguments arguments);
  Values call(const std::string& library_op, TraceArguments arguments) {
    return call(find_library_op(library_op), std::move(arguments));
  }
  /// The same tensor as another value.
  Value alias(Value value) { return view("reshape", {value, spec(value).shape}, spec(value)); }
  Value permute(Value value, const Sizes& dims);
  Value reshape(Value value, const std::vector<Sym>& shape);
  Value expand(Value value, const std::vector<Sym>& shape);
  Value narrow(Value value, int dim, const Sym& start, const Sym& length);
  Value convert(Value value, DType dtype);
  Value full(const TensorSpec& result, const Sym& number);
  /// Undoes broadcasting, and converts.
  Value sum_to(Value value, const TensorSpec& target);

  Trace trace;

 private:
  Value view(const std::string& op, TraceArguments arguments, TensorSpec result);
};

/// The value that a slot holds for one entry of a call, or none.
using SlotReader = std::function<Value(int slot)>;

/// Calls the rule op of that name on the entry's arguments. `used` may be none.
using RuleOpCaller = std::function<Value(const std::string& name, Value used)>;

/// Whether a graph uses only what registered ops can compute.
bool can_decompose(const Variant& variant, NodeId root);
/// Computes the slot's graph with one registered op for each node. None if the result is zero.
Value decompose(Tracer& tracer, const BoundCall& call, const Binding& entry, int slot,
                const SlotReader& read, const RuleOpCaller& call_rule_op);

bool has_composite_vjp(const BoundCall& call, const SlotFlags& wanted);
/// `has_cotangent` is by output.
Trace trace_vjp(const BoundCall& call, const SlotFlags& wanted,
                const std::vector<bool>& has_cotangent);
/// The calls that make up a composite op.
Trace trace_forward(const BoundCall& call);
/// Runs a composite op's trace, and gives the tangents of its results.
Tensors run_with_tangents(const Trace& trace, const Slots& inputs, const Slots& tangents);

}  // namespace halograd::internal
