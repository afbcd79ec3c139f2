// Graph in, graph out: the derivatives of a definition.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "ops/dsl/record.h"

namespace halograd::internal {

NodeId without_identities(Graph& graph, NodeId root);

/// Thrown for a primitive that has no derivative.
struct MissingRule : DefinitionError {
  using DefinitionError::DefinitionError;
};

/// The tangent of each of `values`, given the tangents of some loads. Others count as constant.
std::vector<NodeId> linearize(Definition& definition, const std::vector<NodeId>& values,
                              const std::map<NodeId, NodeId>& tangents);

/// A linear expression and the gradient that arrives for it, over the axes `axes`.
struct Seed {
  NodeId linear;
  NodeId cotangent;
  AxisSet axes;
};

/// The cotangent of each of `variables`, in which the seeds' expressions must be linear.
std::vector<NodeId> transpose(Definition& definition, const std::vector<Seed>& seeds,
                              const std::vector<NodeId>& variables);

/// Drops the terms of tangents that are not passed. As zeros they would turn into NaN beside an
/// infinite factor, such as the derivative of x^y along y where x is negative.
NodeId skip_absent_tangents(Definition& definition, NodeId tangent, size_t input_count);

/// Moves invariant factors out of sums and orders the others, so that equal sums become one node.
NodeId tidy(Graph& graph, NodeId root);

/// The nodes under `roots` that are sources or have one under them.
std::set<NodeId> depending_on(const Graph& graph, const std::vector<NodeId>& roots,
                              const std::function<bool(NodeId)>& is_source);

/// The same linear expressions, in whose transposes the arm that a select does not take adds
/// nothing.
std::vector<NodeId> guard_linear_arms(Graph& graph, const std::vector<NodeId>& roots,
                                      const std::set<NodeId>& linear);
/// Likewise for any graph that is differentiated node by node, to any order.
NodeId guard_arms(Graph& graph, NodeId root);

/// Gives the slot its Slot::restated, from `value` as it was before `saved` went in and before it
/// was tidied.
void restate(Definition& definition, int slot, NodeId value, const Replacements& saved,
             bool tidies);
std::string rule_op_name(const Definition& definition, NodeId value);
/// The op that gives `value` from the arguments of `definition`, which has no derivatives yet.
Definition rule_op(Definition definition, NodeId value);
/// The op that is a LinearScan along the first of two dimensions. It takes terms, and then factors.
Definition linear_op(const Definition& caller, size_t states);

/// Gives a zero tangent to each maximum or minimum on which the outputs do not depend.
void freeze_needless_maxima(Definition& definition);
/// Fills Definition::kept, and gives the loads that stand for those values in `gradients`.
Replacements keep_values(Definition& definition, const std::vector<NodeId>& gradients,
                         const Replacements& outputs);

/// The transpose of a read through windows with a fill, at the cotangent `g`.
NodeId transpose_windows(Definition& definition, const std::map<int, NodeId>& indices, NodeId g);

/// Says whether Halide can compute a tangent of plain Halide.
using PlainProbe = bool (*)(const Definition& definition, const Node& tangent);

void expand_pullbacks(Definition& definition);
/// Adds the Gradient and OutputTangent slots with their values. No pullback may be left.
void differentiate(Definition& definition, PlainProbe probe);

/// Whether registered ops can compute each output, and their derivatives would be the op's.
bool can_use_composite_derivatives(const Definition& definition);

}  // namespace halograd::internal
