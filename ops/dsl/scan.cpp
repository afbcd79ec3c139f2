// Records scan(): a Recurrence with a closed body, and a RecordedScan for its derivatives.
#include <algorithm>

#include "ops/dsl/recording.h"
#include "ops/ir/recurrences.h"

namespace halograd::dsl {
namespace {

using internal::Node;
using internal::NodeId;

/// Takes the body as it was recorded, over placeholders for the previous states.
class ScanBuilder {
 public:
  ScanBuilder(const std::vector<Tensor>& initial, int axis, bool reversed)
      : axis_(axis), reversed_(reversed) {
    // The state's axes are not known yet, and with all of them any tangent rule fits.
    internal::AxisSet all = 0;
    for (int each = 0; each < std::ssize(recorded().axes); ++each) all |= internal::axis_bit(each);
    for (const Tensor& value : initial) {
      args_.push_back(to_real(value).node());
      if (internal::contains(graph()[value.node()].axes, axis))
        throw DefinitionError(
            "the initial state of scan() must not have the axis that it runs along");
      const ir::Previous previous{static_cast<int>(graph().nodes().size())};
      placeholders_.push_back(graph().intern({.operation = previous, .axes = all}));
    }
  }

  [[nodiscard]] const std::vector<NodeId>& placeholders() const { return placeholders_; }

  std::vector<NodeId> finish(const std::vector<NodeId>& next) {
    Node body{.operation = ir::Body{}};
    for (const NodeId value : next) body.args.push_back(closed(value));
    std::vector<internal::RecordedScan>& scans = current_definition().scans;
    const ir::Recurrence kind{.body = graph().intern(body),
                              .reversed = reversed_,
                              .scan = static_cast<int>(scans.size())};
    Node node{.operation = kind, .over = internal::axis_bit(axis_), .args = args_};
    node.axes = node.over;
    for (const NodeId arg : args_) node.axes |= graph()[arg].axes;
    const std::vector<NodeId> states = internal::states_of(graph(), node);

    internal::RecordedScan scan{.args = args_};
    for (size_t state = 0; state < states.size(); ++state) {
      scan.previous.push_back(
          one_step_back(graph(), states[state], axis_, reversed_, args_[state]));
      opened_[placeholders_[state]] = scan.previous.back();
    }
    for (const NodeId value : next) scan.next.push_back(opened(value));
    scans.push_back(std::move(scan));
    return states;
  }

 private:
  bool reads_state(NodeId id) {
    if (const auto found = reads_state_.find(id); found != reads_state_.end()) return found->second;
    const bool reads =
        std::ranges::count(placeholders_, id) != 0 ||
        std::ranges::any_of(graph()[id].args, [&](NodeId arg) { return reads_state(arg); });
    if (reads && !graph()[id].is<ir::Previous, ir::Map, ir::Identity, ir::Tangent>()) {
      throw DefinitionError(
          "the body of scan() must take its state point by point, and not reduce, gather or scan "
          "it");
    }
    return reads_state_[id] = reads;
  }

  /// Whatever reads no state becomes an argument.
  NodeId closed(NodeId root) {
    return graph().substitute(root, [&](NodeId id) {
      const Node node = graph()[id];
      if (node.uniform) return id;
      if (node.is<ir::Tangent>()) throw DefinitionError("d() is used outside a tangent rule");
      const auto count = std::ssize(placeholders_);
      auto index = std::ranges::find(placeholders_, id) - placeholders_.begin();
      if (index == count) {
        if (reads_state(id)) return node.is<ir::Identity>() ? closed(node.args[0]) : kNone;
        index = std::find(args_.begin() + count, args_.end(), id) - args_.begin();
        if (index == std::ssize(args_)) args_.push_back(id);
      }
      return graph().intern(
          {.operation = ir::Argument{static_cast<int>(index)}, .type = node.type});
    });
  }

  /// The node over the shifted states, with its tangent rule.
  NodeId opened(NodeId id) {
    if (!reads_state(id)) return id;
    if (const auto found = opened_.find(id); found != opened_.end()) return found->second;
    internal::Definition& definition = current_definition();
    const Node node = graph()[id];
    std::vector<NodeId> args = node.args;
    for (NodeId& arg : args) arg = opened(arg);
    const NodeId result = node.is<ir::Identity>()  ? definition.identity(args[0])
                          : node.is<ir::Tangent>() ? d(Tensor::from_node(args[0])).node()
                                                   : graph().with_args(id, args);
    opened_[id] = result;
    if (const auto rule = definition.tangent_rules.extract(id))
      definition.tangent_rules[result] = opened(rule.mapped());
    if (definition.exact_rules.contains(id)) definition.exact_rules.insert(result);
    return result;
  }

  int axis_;
  bool reversed_;
  std::vector<NodeId> args_;
  std::vector<NodeId> placeholders_;
  std::map<NodeId, bool> reads_state_;
  internal::Replacements opened_;
};

std::vector<Tensor> tensors_of(const std::vector<NodeId>& nodes) {
  std::vector<Tensor> tensors;
  std::ranges::transform(nodes, std::back_inserter(tensors), Tensor::from_node);
  return tensors;
}

}  // namespace

std::vector<Tensor> scan(const Axis& along, const std::vector<Tensor>& initial,
                         const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& body,
                         From from, Where where) {
  ScanBuilder builder = located(where, [&] {
    if (initial.empty()) throw DefinitionError("scan() needs a state");
    if (along.ids().size() != 1 || recorded().axes[along.id()].max_rank != 1)
      throw DefinitionError("scan() runs along one dimension, not along a run");
    return ScanBuilder(initial, along.id(), from == From::End);
  });
  std::vector<NodeId> next;
  for (const Tensor& value : body(tensors_of(builder.placeholders())))
    next.push_back(to_real(value).node());
  return located(where, [&] {
    if (next.size() != initial.size()) {
      throw DefinitionError("the body of scan() gives " + std::to_string(next.size()) +
                            " states for " + std::to_string(initial.size()));
    }
    return tensors_of(builder.finish(next));
  });
}

Tensor scan(const Axis& along, const Tensor& initial,
            const std::function<Tensor(const Tensor&)>& body, From from, Where where) {
  const auto of_one = [&](const std::vector<Tensor>& previous) {
    return std::vector{body(previous[0])};
  };
  return scan(along, std::vector{initial}, of_one, from, where)[0];
}

}  // namespace halograd::dsl
