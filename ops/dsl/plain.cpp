#include "halograd/plain.h"

#include "ops/dsl/recording.h"

namespace halograd::dsl {
namespace {

std::vector<int> innermost_first(const internal::Slot& slot) {
  std::vector<int> axes;
  for (auto term = slot.shape.rbegin(); term != slot.shape.rend(); ++term) {
    if (term->kind != internal::Term::Kind::Axes || term->axes.size() != 1) {
      throw DefinitionError("plain() needs each entry of the shape of '" + slot.name +
                            "' to be one axis");
    }
    axes.push_back(term->axes[0]);
  }
  return axes;
}

}  // namespace

Tensor plain(const Axes& axes, const std::vector<Tensor>& operands, const PlainAlgorithm& algorithm,
             const Autoschedule& schedule, Where where) {
  return located(where, [&] {
    internal::Definition& definition = internal::current_definition();
    internal::PlainFunction function{
        .algorithm = algorithm, .autoscheduler = schedule.name, .location = internal::text(where)};
    internal::Node node{.operation =
                            ir::Plain{static_cast<int>(definition.plain_functions.size())}};
    if (axes.empty()) throw DefinitionError("plain() needs a result with an axis");
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      function.result_axes.push_back(axis->id());
      node.axes |= internal::axis_bit(axis->id());
    }
    for (const Tensor& operand : operands) {
      const internal::Node value = definition.graph[operand.node()];
      if (!value.uniform && !value.is<internal::ir::Load>()) {
        throw DefinitionError("plain() takes inputs and Scalars, not expressions of tensors");
      }
      function.operand_axes.push_back(
          value.uniform ? std::vector<int>{}
                        : innermost_first(definition.variant.slots[value.as<ir::Load>().slot]));
      node.args.push_back(operand.node());
    }
    for (const auto& [axis, size] : schedule.typical_sizes)
      function.typical_sizes[axis.id()] = size;
    definition.plain_functions.push_back(std::move(function));
    return Tensor::from_node(definition.graph.intern(std::move(node)));
  });
}

}  // namespace halograd::dsl
