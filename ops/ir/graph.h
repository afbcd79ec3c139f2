// Builds expression graphs. Equal expressions share one node, and arguments precede their users.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops/ir/node.h"

namespace halograd::internal {

/// A mistake in an op's definition.
struct DefinitionError : std::runtime_error {
  explicit DefinitionError(const std::string& why, std::string place = "")
      : std::runtime_error(why), location(std::move(place)) {}
  std::string location;  ///< Empty if no line is known but the op's own.
};

class Graph {
 public:
  Graph() = default;
  /// The nodes keep their numbers.
  explicit Graph(std::vector<Node> nodes);

  /// By value, since building further nodes moves the others.
  Node operator[](NodeId id) const { return nodes_.at(id); }
  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

  /// Adds a node exactly as given.
  NodeId intern(Node node);

  NodeId constant(double number, ValueType type = ValueType::Real);
  NodeId zero();
  NodeId extent(AxisSet axes);
  NodeId coordinate(int axis);
  NodeId load(int slot, ValueType type, AxisSet axes);
  NodeId cast(NodeId value, ValueType type);
  NodeId map(Primitive primitive, std::vector<NodeId> args);
  NodeId function(Math function, std::vector<NodeId> args);
  NodeId reduce(Primitive primitive, std::vector<NodeId> args, AxisSet over);
  NodeId sum(NodeId value, AxisSet over) { return reduce(Primitive::Add, {value}, over); }
  NodeId gather(NodeId source, const std::map<int, NodeId>& indices, NodeId fill = kNone);
  /// `kind` is an ir::Scatter or an ir::Adjoint.
  NodeId scatter(ir::Operation kind, NodeId terms, const std::map<int, NodeId>& indices,
                 AxisSet summed);
  NodeId scan(NodeId terms, int axis, bool reversed);

  /// The node `id` over other arguments.
  NodeId with_args(NodeId id, std::vector<NodeId> args);

  /// Rebuilds `root` bottom-up. `replace` gives a node's stand-in, or kNone to look inside it.
  NodeId substitute(NodeId root, const std::function<NodeId(NodeId)>& replace);

  /// The nodes that `roots` need, arguments first.
  [[nodiscard]] std::vector<NodeId> reachable(const std::vector<NodeId>& roots) const;
  [[nodiscard]] bool any_of(NodeId root, const std::function<bool(const Node&)>& test) const;
  [[nodiscard]] bool is_zero(NodeId id) const { return nodes_.at(id).is<ir::Zero>(); }

  /// Makes every node that has `axis` have `part` too.
  void split_axis(int axis, int part);

 private:
  NodeId fold_zero(Primitive primitive, const std::vector<NodeId>& args);

  std::vector<Node> nodes_;
  std::map<std::string, NodeId> ids_;
};

/// The axes that a Scatter or an Adjoint folds.
AxisSet summed_axes(const Graph& graph, const Node& scatter);

using Replacements = std::map<NodeId, NodeId>;
NodeId replace_known(Graph& graph, NodeId root, const Replacements& known);

/// Whether the node's value depends on that of a tensor.
bool reads_data(const Graph& graph, NodeId id);

}  // namespace halograd::internal
