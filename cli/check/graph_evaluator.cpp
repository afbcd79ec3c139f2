#include "cli/check/graph_evaluator.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cli/check/routes.h"
#include "runtime/plan/frame.h"
#include "runtime/plan/sorting.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {

using namespace internal;

namespace {

double largest_finite_magnitude(const std::vector<Cell>& cells) {
  double largest = 0;
  for (const Cell& cell : cells) {
    if (std::isfinite(cell.value)) largest = std::max(largest, std::abs(cell.value));
  }
  return largest;
}

bool reads_tensor(const Variant& variant, NodeId id) {
  const Node& node = variant.nodes[id];
  return node.is<ir::Load>() ||
         std::ranges::any_of(node.args, [&](NodeId arg) { return reads_tensor(variant, arg); });
}

}  // namespace

int64_t axis_extent(const Binding& entry, int axis) {
  int64_t count = 1;
  for (const Sym& extent : entry.extents(axis))
    count *= extent.is_constant() ? extent.integer() : 1;
  return count;
}

NodeId summed_product(const Variant& variant, const Node& node) {
  if (!node.is<ir::Reduce>() || node.primitive() != Primitive::Add) return kNone;
  NodeId id = node.args[0];
  const Node& choice = variant.nodes[id];
  if (choice.primitive() == Primitive::Select && is_nothing(variant.nodes[choice.args[2]]) &&
      !reads_tensor(variant, choice.args[0]) && variant.nodes[choice.args[1]].axes == choice.axes) {
    id = choice.args[1];
  }
  const Node& term = variant.nodes[id];
  const bool is_product = term.is<ir::Map>() && term.primitive() == Primitive::Mul &&
                          term.type == ValueType::Real && !term.uniform;
  return is_product ? id : kNone;
}

GraphEvaluator::GraphEvaluator(const BoundCall& call, const Binding& entry,
                               const ArrayArguments& arguments, uint64_t& branches)
    : call_(call),
      variant_(*call.variant),
      entry_(entry),
      arithmetic_(compute_dtype(call.dtype), branches) {
  for (size_t slot = 0; slot < variant_.slots.size(); ++slot) {
    const Slot& input = variant_.slots[slot];
    if (entry.input(input) == nullptr) continue;
    const size_t position = call.op.parameters[input.parameter].list ? entry.entry() : 0;
    feed(static_cast<int>(slot), arguments[input.parameter].tensors[position]);
  }
}

void GraphEvaluator::feed(int slot, const Array& array) {
  if (slot != kNone && array.defined) arrays_[slot] = &array;
}

int64_t GraphEvaluator::size(AxisSet axes) const {
  int64_t count = 1;
  for (const int axis : members(axes)) count *= axis_extent(entry_, axis);
  return count;
}

int64_t GraphEvaluator::stride(AxisSet axes, int axis) const {
  const AxisSet later = axes & ~(axis_bit(axis) | (axis_bit(axis) - 1));
  return contains(axes, axis) ? size(later) : 0;
}

Sizes GraphEvaluator::offsets(AxisSet space, AxisSet axes, AxisSet ignored) const {
  Sizes shape;
  Sizes strides;
  for (const int axis : members(space)) {
    shape.push_back(axis_extent(entry_, axis));
    strides.push_back(contains(ignored, axis) ? 0 : stride(axes, axis));
  }
  return offsets_of(shape, strides);
}

Sizes GraphEvaluator::offsets_in(AxisSet space, NodeId id) const {
  return offsets(space, variant_.nodes[id].axes);
}

Sizes GraphEvaluator::field_offsets(const Slot& slot, AxisSet axes) const {
  Sizes shape;
  Sizes strides;
  for (const std::vector<DimRef>& parts : entry_.placement(slot)) {
    for (const DimRef& dim : parts) {
      if (dim.axis == kNone) continue;
      const Sizes run = to_sizes(entry_.extents(dim.axis));
      shape.push_back(run[dim.index]);
      strides.push_back(stride(axes, dim.axis) *
                        element_count({run.begin() + dim.index + 1, run.end()}));
    }
  }
  return offsets_of(shape, strides);
}

Sizes GraphEvaluator::array_offsets(const Slot& slot, const Array& array) const {
  const Sizes full = to_sizes(entry_.shape(slot));
  Sizes strides = row_major_strides(array.shape);
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (array.shape[dim] == 1) strides[dim] = 0;
  }
  strides.insert(strides.begin(), full.size() - strides.size(), 0);
  Sizes found = offsets_of(full, strides);
  const Slot& origin = slot.origin == kNone ? slot : variant_.slots[slot.origin];
  if (origin.joined_along == kNone) return found;
  const int64_t start =
      call_.joined_offset(origin, entry_).integer() * strides[entry_.joined_dim(origin)];
  for (int64_t& offset : found) offset += start;
  return found;
}

GraphEvaluator::Field GraphEvaluator::load(const Node& node) const {
  const Slot& slot = variant_.slots[node.as<ir::Load>().slot];
  if (!arrays_.contains(node.as<ir::Load>().slot)) {
    return Field(size(node.axes), Cell{slot.parameter == kNone ? 0 : slot.fill});
  }
  const Array& array = *arrays_.at(node.as<ir::Load>().slot);
  // A kernel in f32 reads any f64 tensor rounded, such as the tangent of a promoted input.
  const DType wide = compute_dtype(call_.dtype);
  const bool narrowed = array.dtype == DType::F64 && wide == DType::F32;
  const bool converted = array.dtype != call_.dtype && call_.rounds_first(slot);
  const DType read_as = converted ? call_.dtype : wide;
  const Sizes from = array_offsets(slot, array);
  const Sizes to = field_offsets(slot, node.axes);
  Field values(size(node.axes));
  for (size_t at = 0; at < to.size(); ++at) {
    Cell& cell = values[to[at]] = array.cells[from[at]];
    if (!converted && !narrowed) continue;
    if (cell.error > 0) cell.error += epsilon(read_as) * std::abs(cell.value);
    // As in ATen, f64 reaches 16 bits through f32.
    cell.value = round_to(read_as, round_to(wide, cell.value));
  }
  return values;
}

GraphEvaluator::Field GraphEvaluator::as_rounded(NodeId id) {
  const Node& node = variant_.nodes[id];
  Field values = node.is<ir::Map>() && !node.uniform ? map(node, true) : field(id);
  const DType dtype = node.type == ValueType::Real ? compute_dtype(call_.dtype) : DType::F64;
  for (Cell& cell : values) cell = {round_to(dtype, cell.value)};
  return values;
}

GraphEvaluator::Field GraphEvaluator::map(const Node& node, bool rounds) {
  // A position that is computed in floating point has no bound short of a whole element.
  rounds |= node.primitive() == Primitive::Cast && node.type == ValueType::Integer &&
            !reads_tensor(variant_, node.args[0]);
  std::vector<Field> rounded;
  rounded.reserve(node.args.size());
  std::vector<std::pair<const Cell*, Sizes>> sources;
  sources.reserve(node.args.size());
  for (const NodeId arg : node.args) {
    const Field& operand = rounds ? rounded.emplace_back(as_rounded(arg)) : field(arg);
    sources.emplace_back(operand.data(), offsets_in(node.axes, arg));
  }
  const ValueType operand_type = variant_.nodes[node.args[0]].type;
  Field values(size(node.axes));
  CellArithmetic::Operands operands;
  for (size_t at = 0; at < values.size(); ++at) {
    Cell* operand = operands.data();
    for (const auto& [cells, where] : sources) *operand++ = cells[where[at]];
    values[at] = arithmetic_.map(node, operand_type, operands);
  }
  return values;
}

GraphEvaluator::Field GraphEvaluator::sum_of_products(const Node& node) {
  const NodeId product = summed_product(variant_, node);
  const Node& term = variant_.nodes[product];
  const Field& a = field(term.args[0]);
  const Field& b = field(term.args[1]);
  const Sizes a_starts = offsets_in(node.axes, term.args[0]);
  const Sizes b_starts = offsets_in(node.axes, term.args[1]);
  const Sizes a_steps = offsets_in(node.over, term.args[0]);
  const Sizes b_steps = offsets_in(node.over, term.args[1]);
  Field values(a_starts.size());
  const NodeId mask = product == node.args[0] ? kNone : variant_.nodes[node.args[0]].args[0];
  const Sizes mask_starts = mask == kNone ? Sizes() : offsets_in(node.axes, mask);
  const Sizes mask_steps = mask == kNone ? Sizes() : offsets_in(node.over, mask);
  Sizes a_kept = a_steps;
  Sizes b_kept = b_steps;
  for (size_t at = 0; at < values.size() && !a_steps.empty(); ++at) {
    if (mask != kNone) {
      const Cell* holds = &field(mask)[mask_starts[at]];
      a_kept.clear();
      b_kept.clear();
      for (size_t step = 0; step < mask_steps.size(); ++step) {
        if (holds[mask_steps[step]].value == 0) continue;
        a_kept.push_back(a_steps[step]);
        b_kept.push_back(b_steps[step]);
      }
    }
    values[at] =
        arithmetic_.sum_of_products(term, &a[a_starts[at]], a_kept, &b[b_starts[at]], b_kept);
  }
  if (compute_dtype(call_.dtype) != DType::F32 || !may_take_winograd(variant_, entry_))
    return values;
  // Its transforms mix a window with its neighbours, so even padding and zeros bring errors.
  const double mixed = arithmetic_.unit() * static_cast<double>(a_steps.size()) *
                       largest_finite_magnitude(a) * largest_finite_magnitude(b);
  for (Cell& cell : values) cell.error += std::isfinite(cell.value) ? mixed : 0;
  return values;
}

GraphEvaluator::Field GraphEvaluator::sum(const Node& node) {
  if (summed_product(variant_, node) != kNone) return sum_of_products(node);
  const Field& terms = field(node.args[0]);
  const Sizes from = offsets_in(node.axes | node.over, node.args[0]);
  const Sizes to = offsets(node.axes | node.over, node.axes);
  std::vector<RunningSum> sums(size(node.axes));
  for (size_t at = 0; at < to.size(); ++at) sums[to[at]].add(terms[from[at]]);
  const double unit = node.type == ValueType::Real ? arithmetic_.unit() : 0;
  Field values;
  values.reserve(sums.size());
  for (const RunningSum& one : sums) values.push_back(one.total(unit));
  return values;
}

GraphEvaluator::Field GraphEvaluator::product(const Node& node) {
  const Field& terms = field(node.args[0]);
  const Sizes from = offsets_in(node.axes | node.over, node.args[0]);
  const Sizes to = offsets(node.axes | node.over, node.axes);
  Field values(size(node.axes), Cell{1});
  // A kernel may multiply in any order, so these are the extremes that it may pass through.
  std::vector<double> largest(values.size(), 1);
  std::vector<double> least(values.size(), 1);
  for (size_t at = 0; at < to.size(); ++at) {
    values[to[at]] = arithmetic_.map(node, node.type, {values[to[at]], terms[from[at]]});
    const double magnitude = std::abs(terms[from[at]].value);
    if (std::isnormal(magnitude)) (magnitude > 1 ? largest : least)[to[at]] *= magnitude;
  }
  const DType dtype = compute_dtype(call_.dtype);
  for (size_t at = 0; at < values.size() && is_floating(dtype); ++at) {
    if (std::max(largest[at], 4 / least[at]) > largest_finite(dtype))
      values[at].taints |= kOutOfRange;
  }
  return values;
}

/// A plain maximum or minimum is its own payload.
GraphEvaluator::Field GraphEvaluator::at_max(const Node& node) {
  const AxisSet space = node.axes | node.over;
  const Field& keys = field(node.args.front());
  const Field& payloads = field(node.args.back());
  const Sizes key_at = offsets_in(space, node.args.front());
  const Sizes payload_at = offsets_in(space, node.args.back());
  const Sizes to = offsets(space, node.axes);
  const int better = node.primitive() == Primitive::Min ? -1 : 1;
  Field values(size(node.axes), Cell{-better * std::numeric_limits<double>::infinity()});
  std::vector<const Cell*> best(values.size());
  for (size_t at = 0; at < to.size(); ++at) {
    const Cell& key = keys[key_at[at]];
    const Cell& payload = payloads[payload_at[at]];
    const Cell*& leader = best[to[at]];
    Cell& value = values[to[at]];
    const Cell before = value;
    const bool doubtful = leader != nullptr && CellArithmetic::is_doubtful_tie(key, *leader);
    if (leader == nullptr || arithmetic_.order(key, *leader) == better || std::isnan(key.value)) {
      leader = &key;
      value = payload;
    }
    if (doubtful) {
      value.error = std::abs(payload.value - before.value) + payload.error + before.error;
      value.descend_from(key);
    }
    value.taints = before.taints | key.taints | payload.taints;
  }
  return values;
}

Sizes GraphEvaluator::indexed_offsets(const Node& node, AxisSet space, AxisSet axes) {
  Sizes found = offsets(space, axes, node.over);
  size_t arg = 1;
  for (const int axis : members(node.over)) {
    const Field& indices = field(node.args[arg]);
    const Sizes from = offsets_in(space, node.args[arg++]);
    const auto limit = static_cast<double>(axis_extent(entry_, axis));
    const int64_t step = stride(axes, axis);
    for (size_t at = 0; at < found.size(); ++at) {
      const double index = indices[from[at]].value;
      const bool inside = found[at] >= 0 && index >= 0 && index < limit;
      found[at] = inside ? found[at] + step * static_cast<int64_t>(index) : -1;
    }
  }
  return found;
}

GraphEvaluator::Field GraphEvaluator::gather(const Node& node) {
  const Field& source = field(node.args[0]);
  const Sizes from = indexed_offsets(node, node.axes, variant_.nodes[node.args[0]].axes);
  const NodeId fill = gather_fill(node);
  const Field outside{{.taints = kOutside}};
  const Field& fills = fill == kNone ? outside : field(fill);
  const Sizes fill_at = fill == kNone ? Sizes(from.size()) : offsets_in(node.axes, fill);
  Field values(from.size());
  for (size_t at = 0; at < from.size(); ++at)
    values[at] = from[at] < 0 ? fills[fill_at[at]] : source[from[at]];
  // An index that rounding could change might have read anything.
  for (size_t arg = 1; arg <= members(node.over).size(); ++arg) {
    const Field& indices = field(node.args[arg]);
    const Sizes where = offsets_in(node.axes, node.args[arg]);
    for (size_t at = 0; at < where.size(); ++at) {
      if (indices[where[at]].error > 0) values[at].error = INFINITY;
    }
  }
  return values;
}

GraphEvaluator::Field GraphEvaluator::scatter(const Node& node) {
  AxisSet space = 0;
  for (const NodeId arg : node.args) space |= variant_.nodes[arg].axes;
  const Field& terms = field(node.args[0]);
  const Sizes from = offsets_in(space, node.args[0]);
  const Sizes to = indexed_offsets(node, space, node.axes);
  std::vector<RunningSum> sums(size(node.axes));
  Field values(sums.size(),
               Cell{node.type == ValueType::Real ? -std::numeric_limits<double>::infinity() : -1});
  for (size_t at = 0; at < to.size(); ++at) {
    if (to[at] < 0) continue;
    sums[to[at]].add(terms[from[at]]);
    if (values[to[at]].value < terms[from[at]].value || std::isnan(terms[from[at]].value))
      values[to[at]] = terms[from[at]];
  }
  if (node.primitive() == Primitive::Max) return values;
  const double unit = node.type == ValueType::Real ? arithmetic_.unit() : 0;
  for (size_t at = 0; at < sums.size(); ++at) values[at] = sums[at].total(unit);
  return values;
}

GraphEvaluator::Field GraphEvaluator::scan(const Node& node) {
  const Field& terms = field(node.args[0]);
  const Sizes from = offsets_in(node.axes, node.args[0]);
  const Sizes line = offsets(node.axes, node.axes & ~node.over);
  const double unit = node.type == ValueType::Real ? arithmetic_.unit() : 0;
  std::vector<RunningSum> sums(size(node.axes & ~node.over));
  Field values(from.size());
  for (size_t turn = 0; turn < values.size(); ++turn) {
    const size_t at = node.as<ir::Scan>().reversed ? values.size() - 1 - turn : turn;
    sums[line[at]].add(terms[from[at]]);
    values[at] = sums[line[at]].total(unit);
  }
  return values;
}

GraphEvaluator::Field GraphEvaluator::sorted(const Node& node) {
  const Field& keys = field(node.args[0]);
  const AxisSet key_axes = variant_.nodes[node.args[0]].axes;
  const AxisSet lines = key_axes & ~node.over;
  const Sizes first_key = offsets(lines, key_axes);
  const Sizes first_place = offsets(lines, node.axes);
  const int64_t step = stride(key_axes, members(node.over)[0]);
  const int wanted = entry_.evaluate(node.args[1]).integer() != 0 ? 1 : -1;
  Field values(size(node.axes));
  for (size_t line = 0; line < first_key.size(); ++line) {
    Sizes order(size(node.over));
    std::iota(order.begin(), order.end(), 0);
    sort_leading(
        order, size(axis_bit(node.as<ir::Sorted>().result_axis)), [&](int64_t i, int64_t j) {
          const Cell& a = keys[first_key[line] + i * step];
          const Cell& b = keys[first_key[line] + j * step];
          const int sign = arithmetic_.order(a, b);
          return (sign == 2 ? int{std::isnan(a.value)} - int{std::isnan(b.value)} : sign) == wanted;
        });
    for (int64_t place = 0;
         place < std::min(size(axis_bit(node.as<ir::Sorted>().result_axis)), std::ssize(order));
         ++place) {
      values[first_place[line] + place * stride(node.axes, node.as<ir::Sorted>().result_axis)]
          .value = static_cast<double>(order[place]);
    }
  }
  return values;
}

const GraphEvaluator::Field& GraphEvaluator::field(NodeId id) {
  if (const auto found = fields_.find(id); found != fields_.end()) return found->second;
  const Node& node = variant_.nodes[id];
  Field values;
  if (node.uniform) {
    values = {arithmetic_.scalar(entry_.evaluate(id).real(), node.type)};
  } else if (node.is<ir::Load>()) {
    values = load(node);
  } else if (node.is<ir::Coordinate>()) {
    values.resize(size(node.axes));
    for (size_t at = 0; at < values.size(); ++at) values[at].value = static_cast<double>(at);
  } else if (node.is<ir::Map>()) {
    values = map(node);
  } else if (node.is<ir::Reduce>()) {
    values = node.primitive() == Primitive::Add   ? sum(node)
             : node.primitive() == Primitive::Mul ? product(node)
                                                  : at_max(node);
  } else if (node.is<ir::Gather>()) {
    values = gather(node);
  } else if (node.is<ir::Scatter, ir::Adjoint>()) {
    values = scatter(node);
  } else if (node.is<ir::Scan>()) {
    values = scan(node);
  } else if (node.is<ir::Recurrence>()) {
    values = recurrence(node);
  } else if (node.is<ir::Sorted>()) {
    values = sorted(node);
  } else {
    throw Failure("its graph holds a derivative that was never expanded");
  }
  return fields_[id] = std::move(values);
}

void GraphEvaluator::compute(int slot, Array& result) {
  const Slot& info = variant_.slots[slot];
  const Field& values = field(info.value);
  const Sizes from = field_offsets(info, variant_.nodes[info.value].axes);
  const Sizes to = array_offsets(info, result);
  const bool summed = info.role == Role::Gradient && to.size() != result.cells.size();
  std::vector<RunningSum> sums(summed ? result.cells.size() : 0);
  for (size_t at = 0; at < to.size(); ++at) {
    const Cell cell = stored_as(result.dtype, values[from[at]]);
    if ((cell.taints & kOutside) != 0) {
      throw Failure("element " + std::to_string(at) + " of " + info.name + ", which is " +
                    result.spec().text() + ", reads outside a tensor, so the shape rule is wrong");
    }
    if (summed) {
      sums[to[at]].add(cell);
    } else {
      result.cells[to[at]] = cell;
    }
  }
  for (size_t at = 0; at < sums.size(); ++at) {
    result.cells[at] =
        stored_as(result.dtype, sums[at].total(epsilon(compute_dtype(result.dtype))));
  }
}

}  // namespace halograd::check
