// Composite rules. Each is first traced into a list of calls, which can then be run or handed out.
#pragma once

#include <functional>

#include "runtime/program/tracer.h"

namespace halograd::internal {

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
/// The same before its blocks are ordered, so that it can be reversed.
Tracer vjp_program(const BoundCall& call, const SlotFlags& wanted,
                   const std::vector<bool>& has_cotangent);
/// For a Reversal: states the VJP in other ops, so that it reads only the values that it needs.
std::vector<Values> inlined_vjp(Tracer& tracer, const Trace::Call& call, const Values& cotangents,
                                const SlotFlags& wanted);
/// The calls that make up a composite op.
Trace trace_forward(const BoundCall& call);
/// Runs a composite op's trace, and gives the tangents of its results.
Tensors run_with_tangents(const Trace& trace, const Slots& inputs, const Slots& tangents);

}  // namespace halograd::internal
