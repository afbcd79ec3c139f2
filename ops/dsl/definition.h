// What running an op's body records.
#pragma once

#include <any>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "halograd/dsl.h"
#include "halograd/internal/descriptor.h"
#include "ops/dsl/graph.h"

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
  std::set<NodeId> rule_ops;  ///< The values whose rule ops the derivatives call.
  /// By a gradient's slot, those that its rule ops read, and that must be saved for it too.
  std::map<int, std::set<int>> read_at_higher_orders;
  std::map<int, NodeId> explicit_gradients;  ///< By input slot.
  std::map<NodeId, NodeId> known;            ///< Forward values that a backward op is given.
  bool composite_derivatives = false;
  /// Scatters that drop indices out of range, and indices that already have their IndexCheck.
  std::set<NodeId> unchecked;

  std::vector<PlainFunction> plain_functions;
  std::map<NodeId, std::string> locations;

  int add_axis(AxisInfo axis);
  int add_slot(Slot slot);
  /// The slot with `role` and the shape of `origin`, made on first use.
  int derived_slot(Role role, int origin);
  /// A slot with one term for each of `axes`.
  int temporary(NodeId value, const std::string& name);
  NodeId load(int slot);
  /// A node for `value` that no other expression shares.
  NodeId identity(NodeId value);
  /// Whether differentiating the node's own graph could contradict its tangent rule.
  [[nodiscard]] bool has_own_rule(NodeId id) const {
    return tangent_rules.contains(id) && !exact_rules.contains(id);
  }
  /// Adds the check that `index` lies in [0, limit), or in [-limit, limit) if it `wraps`.
  IndexCheck& check_index(NodeId index, NodeId limit, const std::string& argument, bool wraps);
  [[nodiscard]] std::string axis_names(AxisSet axes) const;
};

struct RegisteredOp {
  std::string name;
  void (*body)(dsl::Op&);
  std::string location;
};

/// The ops that HG_OP declared in this program.
std::vector<RegisteredOp>& registered_ops();

/// Runs the op's body once for each choice of its selectors.
std::vector<Definition> record_variants(const RegisteredOp& op);

void require_determined_axes(const Definition& definition);

/// The definition whose body is running.
Definition& current_definition();

/// Lets the DSL add to `definition` for as long as it lives.
class Recording {
 public:
  explicit Recording(Definition& definition);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

 private:
  Definition* outer_;
};

inline std::string text(const dsl::Where& where) {
  return where.file + (":" + std::to_string(where.line));
}

}  // namespace halograd::internal

namespace halograd::dsl {

/// Runs `body`, and blames its errors on `where`.
template <class Body>
auto located(const Where& where, Body body) {
  try {
    return body();
  } catch (const internal::DefinitionError& error) {
    throw internal::DefinitionError(error.what(), internal::text(where));
  }
}

}  // namespace halograd::dsl
