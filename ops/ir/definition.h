// An op as a graph: what its body records, and what each later stage rewrites.
#pragma once

#include <any>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ops/ir/descriptor.h"
#include "ops/ir/graph.h"

namespace halograd::internal {

/// An algorithm in plain Halide. Its axes are listed innermost first.
struct PlainFunction {
  std::any algorithm;  ///< A dsl::PlainAlgorithm, whose type needs Halide's header.
  std::string autoscheduler;
  std::string location;
  std::vector<std::vector<int>> operand_axes;
  std::vector<int> result_axes;
  std::map<int, int> typical_sizes;
};

/// A call of scan(), in the form from which its derivatives follow.
struct RecordedScan {
  std::vector<NodeId> args;      ///< Of its Recurrence.
  std::vector<NodeId> previous;  ///< Each state, shifted by a step.
  std::vector<NodeId> next;      ///< Each state again, as its body's Maps of `previous`.
};

/// A forward value that the VJP reads from a slot.
struct KeptValue {
  int slot = kNone;
  NodeId value = kNone;
  NodeId when = kNone;  ///< If set, it may be too large to keep, and is then streamed.
};

/// One variant of an op, before it has derivatives and kernels.
struct Definition {
  OpDescriptor op;  ///< Without variants.
  Variant variant;  ///< Without nodes and programs.
  Graph graph;
  std::vector<int> selector_choices;       ///< How many values each selector has.
  std::map<NodeId, NodeId> tangent_rules;  ///< Overrides the table of forward rules.
  /// Values whose rule only restates their derivative, so that higher orders can do without it.
  std::set<NodeId> exact_rules;
  std::string rule_op_prefix;
  std::set<NodeId> rule_ops;    ///< The values whose rule ops the derivatives call.
  std::set<size_t> linear_ops;  ///< The numbers of states of the linear scans that they call.
  /// By a gradient's slot, those that its rule ops read, and that must be saved for it too.
  std::map<int, std::set<int>> read_at_higher_orders;
  std::map<int, NodeId> explicit_gradients;  ///< By input slot.
  std::map<NodeId, NodeId> known;            ///< Forward values that a backward op is given.
  bool composite_derivatives = false;
  /// The author has scheduled the forward pass, which must then stay the one kernel that they know.
  bool keeps_forward_whole = false;
  /// Scatters that drop indices out of range, and indices that already have their IndexCheck.
  std::set<NodeId> unchecked;

  std::set<NodeId> to_save, to_recompute;  ///< As the author has asked.
  std::vector<KeptValue> kept;             ///< Each comes after those that it reads.
  std::map<int, NodeId> with_kept;         ///< By a gradient's slot, its value in terms of those.

  std::map<NodeId, Overwrite> overwrites;  ///< By their results.
  std::vector<RecordedScan> scans;
  std::vector<PlainFunction> plain_functions;
  std::map<NodeId, std::string> locations;

  int add_axis(AxisInfo axis);
  int add_slot(Slot slot);
  /// The slot with `role` and the shape of `origin`, made on first use.
  int derived_slot(Role role, int origin);
  /// A slot with one term for each of `axes`.
  int temporary(NodeId value, const std::string& name);
  NodeId load(int slot);
  /// The slots with these roles that have a value.
  [[nodiscard]] std::vector<int> written(std::initializer_list<Role> roles) const;
  [[nodiscard]] std::vector<NodeId> values_of(const std::vector<int>& slots) const;
  /// Whether no tensor among the arguments and results has all of `axes`. One that broadcasts may
  /// be small, and does not count.
  [[nodiscard]] bool outgrows(AxisSet axes) const;
  [[nodiscard]] bool outgrows_inputs(AxisSet axes) const;
  /// A node for `value` that no other expression shares.
  NodeId identity(NodeId value);
  /// Whether differentiating the node's own graph could contradict its tangent rule.
  [[nodiscard]] bool has_own_rule(NodeId id) const {
    return tangent_rules.contains(id) && !exact_rules.contains(id);
  }
  [[nodiscard]] std::string axis_names(AxisSet axes) const;
};

}  // namespace halograd::internal
