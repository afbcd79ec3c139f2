// The reference for a recurrence: its body, cell by cell.
#include <algorithm>
#include <cmath>

#include "cli/check/graph_evaluator.h"

namespace halograd::check {
namespace {

using internal::NodeId;

void collect_body(const internal::Variant& variant, NodeId id, std::map<NodeId, Cell>& cells) {
  if (!cells.try_emplace(id).second || variant.nodes[id].uniform) return;
  for (const NodeId arg : variant.nodes[id].args) collect_body(variant, arg, cells);
}

}  // namespace

GraphEvaluator::Field GraphEvaluator::recurrence(const internal::Node& node) {
  namespace ir = internal::ir;
  const ir::Recurrence kind = node.as<ir::Recurrence>();
  const std::vector<NodeId>& next = variant_.nodes[kind.body].args;
  std::map<NodeId, Cell> cells;
  for (const NodeId id : next) collect_body(variant_, id, cells);
  std::vector<Sizes> from;
  from.reserve(node.args.size());
  for (const NodeId arg : node.args) from.push_back(offsets_in(node.axes, arg));
  const Sizes line = offsets(node.axes, node.axes & ~node.over);
  std::vector<Field> states_by_line(size(node.axes & ~node.over));

  const DType dtype = compute_dtype(call_.dtype);
  Field values(line.size());
  for (size_t turn = 0; turn < values.size(); ++turn) {
    const size_t at = kind.reversed ? values.size() - 1 - turn : turn;
    Field& states = states_by_line[line[at]];
    for (auto& [id, cell] : cells) {
      const internal::Node& part = variant_.nodes[id];
      if (part.uniform) {
        cell = field(id)[0];
      } else if (part.is<ir::Argument>()) {
        const size_t index = part.as<ir::Argument>().index;
        cell = index < states.size() ? states[index] : field(node.args[index])[from[index][at]];
      } else {
        CellArithmetic::Operands operands;
        for (size_t place = 0; place < part.args.size(); ++place)
          operands[place] = cells[part.args[place]];
        cell = arithmetic_.map(part, variant_.nodes[part.args[0]].type, operands);
        // A product is dropped only if a factor is surely 0, or its error would go with it.
        if (kind.is_linear && is_map(part, internal::Primitive::Equal) && cell.value != 0)
          cell.error = operands[0].error;
      }
    }
    states.clear();
    for (const NodeId id : next) {
      Cell& state = states.emplace_back(cells[id]);
      const double magnitude = std::abs(state.value);
      if (is_floating(dtype) && std::isnormal(magnitude) &&
          std::max(magnitude, 4 / magnitude) > largest_finite(dtype))
        state.taints |= kOutOfRange;
    }
    values[at] = states[kind.state];
  }
  return values;
}

}  // namespace halograd::check
