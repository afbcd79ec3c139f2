#include <set>

#include "autodiff/autodiff.h"

namespace halograd::internal {
namespace {

class TangentGuard {
 public:
  explicit TangentGuard(Definition& definition)
      : definition_(definition), graph_(definition.graph) {}

  NodeId guard(NodeId root, size_t tangent_count) {
    return sources(root).size() == tangent_count ? visit(root) : only_if_passed(root);
  }

 private:
  const std::set<int>& sources(NodeId id) {
    if (const auto found = sources_.find(id); found != sources_.end()) return found->second;
    const Node node = graph_[id];
    std::set<int> slots;
    if (node.is<ir::Load>() &&
        definition_.variant.slots[node.as<ir::Load>().slot].role == Role::Tangent) {
      slots.insert(node.as<ir::Load>().slot);
    }
    for (const NodeId arg : node.args) slots.insert(sources(arg).begin(), sources(arg).end());
    return sources_[id] = slots;
  }

  NodeId only_if_passed(NodeId id) {
    NodeId passed = kNone;
    for (const int tangent : sources(id)) {
      const int slot = definition_.derived_slot(Role::Tangent, tangent);
      Slot& flag = definition_.variant.slots[slot];
      flag = {.name = "has_" + definition_.variant.slots[tangent].name,
              .role = Role::Tangent,
              .type = ValueType::Boolean,
              .origin = tangent};
      const NodeId own = definition_.load(slot);
      passed = passed == kNone ? own : graph_.map(Primitive::Or, {passed, own});
    }
    if (passed == kNone) return id;
    return graph_.map(Primitive::Select, {passed, visit(id), graph_.zero()});
  }

  NodeId visit(NodeId id) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    std::vector<NodeId> args = graph_[id].args;
    for (NodeId& arg : args) {
      const bool stays_zero = sources(arg).empty() || graph_[arg].is<ir::Load>();
      if (!stays_zero) arg = sources(arg) == sources(id) ? visit(arg) : only_if_passed(arg);
    }
    return done_[id] = graph_.with_args(id, args);
  }

  Definition& definition_;
  Graph& graph_;
  std::map<NodeId, std::set<int>> sources_;
  std::map<NodeId, NodeId> done_;
};

}  // namespace

NodeId skip_absent_tangents(Definition& definition, NodeId tangent, size_t input_count) {
  return TangentGuard(definition).guard(tangent, input_count);
}

}  // namespace halograd::internal
