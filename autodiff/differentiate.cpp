// Gives a definition its VJP and JVP, and chooses what backward reads from the forward pass.
#include <algorithm>

#include "autodiff/autodiff.h"

namespace halograd::internal {
namespace {

std::vector<int> differentiable(const Variant& variant, Role role) {
  std::vector<int> slots = variant.slots_of(role);
  std::erase_if(slots, [&](int slot) { return !variant.slots[slot].differentiable; });
  return slots;
}

/// Backward reads an output that it needs, rather than computing it again.
Replacements reusable_outputs(Definition& definition) {
  Replacements outputs;
  for (const int output : definition.variant.slots_of(Role::Output)) {
    const Slot slot = definition.variant.slots[output];
    const Node node = definition.graph[without_identities(definition.graph, slot.value)];
    const bool computed = !node.uniform && !node.is<ir::Load>();
    // A constant output that hides a dependence on an input would cut off the second derivative.
    const bool hides_derivative =
        !slot.differentiable && node.type == ValueType::Real &&
        definition.graph.any_of(slot.value, [&](const Node& part) {
          return part.is<ir::Load>() &&
                 definition.variant.slots[part.as<ir::Load>().slot].differentiable;
        });
    // An extreme is found again by comparison, which its copy in 16 bits would fail.
    const bool compared =
        node.is<ir::Reduce, ir::Scatter>() &&
        (node.primitive() == Primitive::Max || node.primitive() == Primitive::Min) &&
        node.type == ValueType::Real && !definition.graph[node.args[0]].is<ir::Load>();
    if (computed && !hides_derivative && !compared && slot.present == kNone &&
        node.axes == slot.axes()) {
      outputs[slot.value] = definition.load(output);
    }
  }
  return outputs;
}

bool is_composite(const Variant& variant) {
  const std::vector<int> outputs = variant.slots_of(Role::Output);
  const auto stated = std::count_if(outputs.begin(), outputs.end(),
                                    [&](int slot) { return variant.slots[slot].value == kNone; });
  if (stated != 0 && static_cast<size_t>(stated) != outputs.size()) {
    throw DefinitionError("either all of its outputs are composite or none is");
  }
  return stated != 0;
}

class Differentiator {
 public:
  Differentiator(Definition& definition, PlainProbe probe)
      : definition_(definition),
        can_differentiate_plain_(probe),
        variant_(definition.variant),
        graph_(definition.graph),
        inputs_(differentiable(variant_, Role::Input)),
        outputs_(differentiable(variant_, Role::Output)) {}

  void run() {
    const bool has_no_graph = is_composite(variant_);
    if (inputs_.empty() || outputs_.empty()) return;
    for (const int input : inputs_) {
      definition_.derived_slot(Role::Tangent, input);
      definition_.derived_slot(Role::Gradient, input);
    }
    for (const int output : outputs_) {
      definition_.derived_slot(Role::Cotangent, output);
      definition_.derived_slot(Role::OutputTangent, output);
    }
    OpDescriptor& op = definition_.op;
    if (has_no_graph || definition_.composite_derivatives) {
      op.vjp = op.jvp = Source::Composite;
      for (const int output : has_no_graph ? std::vector<int>() : outputs_)
        restate(definition_, output, variant_.slots[output].value, {}, false);
      for (const auto& [input, gradient] : definition_.explicit_gradients)
        set_gradient(input, gradient, false);
      return;
    }
    op.vjp = op.jvp = Source::Derived;
    freeze_needless_maxima(definition_);
    saved_ = reusable_outputs(definition_);
    add_jvp();
    add_vjp();
  }

 private:
  [[nodiscard]] bool has_composite_gradient(int input) const {
    return std::ranges::count(variant_.rules, variant_.derived(Role::Gradient, input),
                              &Rule::slot) != 0;
  }
  [[nodiscard]] bool is_stated(int input) const {
    return definition_.explicit_gradients.contains(input) || has_composite_gradient(input);
  }

  NodeId derived_load(Role role, int origin) {
    return definition_.load(variant_.derived(role, origin));
  }

  std::vector<NodeId> tangents_along(const std::vector<int>& inputs) {
    Replacements tangents;
    for (const int input : inputs)
      tangents[definition_.load(input)] = derived_load(Role::Tangent, input);
    std::vector<NodeId> values;
    values.reserve(outputs_.size());
    for (const int output : outputs_) values.push_back(variant_.slots[output].value);
    return linearize(definition_, values, tangents);
  }

  /// An op whose gradient is stated builds even if none can be derived.
  bool can_derive(int input) {
    if (!is_stated(input)) return true;
    try {
      return std::ranges::all_of(graph_.reachable(tangents_along({input})), [&](NodeId id) {
        const Node node = graph_[id];
        return !node.is<ir::Plain>() || node.as<ir::Plain>().gives == ir::Plain::Gives::Result ||
               can_differentiate_plain_(definition_, node);
      });
    } catch (const MissingRule&) {
      return false;
    }
  }

  void add_jvp() {
    for (const int input : inputs_) {
      if (!can_derive(input)) underivable_.insert(input);
    }
    if (!underivable_.empty()) {
      definition_.op.jvp = Source::None;
      return;
    }
    const std::vector<NodeId> linear = tangents_along(inputs_);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const NodeId tangent = without_identities(graph_, replace_known(graph_, linear[i], saved_));
      const NodeId value = skip_absent_tangents(definition_, tangent, inputs_.size());
      variant_.slots[variant_.derived(Role::OutputTangent, outputs_[i])].value = value;
    }
    if (!definition_.plain_functions.empty()) definition_.op.jvp = Source::Halide;
  }

  void add_vjp() {
    Source& source = definition_.op.vjp;
    std::vector<int> derived;
    std::vector<NodeId> variables;
    for (const int input : inputs_) {
      if (definition_.explicit_gradients.contains(input)) {
        source = std::max(source, Source::Explicit);
      } else if (underivable_.contains(input)) {
        source = Source::Composite;
      } else {
        derived.push_back(input);
        variables.push_back(derived_load(Role::Tangent, input));
      }
    }
    if (source == Source::Composite) saved_.clear();
    for (const auto& [input, gradient] : definition_.explicit_gradients)
      set_gradient(input, gradient, false);
    if (derived.empty()) return;

    const std::vector<NodeId> linear = tangents_along(derived);
    std::vector<Seed> seeds;
    seeds.reserve(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      seeds.push_back({linear[i], derived_load(Role::Cotangent, outputs_[i]),
                       variant_.slots[outputs_[i]].axes()});
    }
    const std::vector<NodeId> gradients = transpose(definition_, seeds, variables);
    for (size_t i = 0; i < derived.size(); ++i) {
      const bool by_halide =
          graph_.any_of(set_gradient(derived[i], gradients[i], true),
                        [](const Node& node) { return node.is<ir::Adjoint, ir::Plain>(); });
      if (by_halide) source = std::max(source, Source::Halide);
    }
    if (source == Source::Composite) return;
    Replacements known = keep_values(definition_, gradients, saved_);
    if (known.empty()) return;
    known.insert(saved_.begin(), saved_.end());
    for (size_t i = 0; i < derived.size(); ++i) {
      definition_.with_kept[variant_.derived(Role::Gradient, derived[i])] =
          tidy(graph_, without_identities(graph_, replace_known(graph_, gradients[i], known)));
    }
  }

  NodeId set_gradient(int input, NodeId gradient, bool tidies) {
    const int slot = variant_.derived(Role::Gradient, input);
    if (slot == kNone) return kNone;
    NodeId value = without_identities(graph_, replace_known(graph_, gradient, saved_));
    if (tidies) value = tidy(graph_, value);
    variant_.slots[slot].value = value;
    if (!has_composite_gradient(input)) restate(definition_, slot, gradient, saved_, tidies);
    return value;
  }

  Definition& definition_;
  PlainProbe can_differentiate_plain_;
  Variant& variant_;
  Graph& graph_;
  const std::vector<int> inputs_, outputs_;
  std::set<int> underivable_;
  Replacements saved_;
};

}  // namespace

bool can_use_composite_derivatives(const Definition& definition) {
  const Variant& variant = definition.variant;
  return definition.explicit_gradients.empty() &&
         std::ranges::none_of(variant.slots_of(Role::Output), [&](int output) {
           const NodeId value = variant.slots[output].value;
           return value != kNone && definition.graph.any_of(value, has_no_registered_op);
         });
}

NodeId without_identities(Graph& graph, NodeId root) {
  return graph.substitute(root, [&](NodeId id) {
    const Node node = graph[id];
    return node.is<ir::Identity>() ? without_identities(graph, node.args[0]) : kNone;
  });
}

void differentiate(Definition& definition, PlainProbe probe) {
  Differentiator(definition, probe).run();
  for (Slot& slot : definition.variant.slots) {
    if (slot.value != kNone) slot.value = without_identities(definition.graph, slot.value);
  }
}

}  // namespace halograd::internal
