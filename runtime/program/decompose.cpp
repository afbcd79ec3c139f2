// States a graph in registered ops, so that an op has a composite VJP, and with it derivatives of
// every order, without a rule of its own.
#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/program/block_choice.h"
#include "runtime/program/composite.h"
#include "runtime/program/dimensions.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::internal {
namespace {

using P = Primitive;

/// Null if no registered op computes the node.
const char* op_for(const Node& node) {
  static const std::map<P, const char*> kMaps = {
      {P::Add, "add"},         {P::Sub, "sub"},      {P::Mul, "mul"},         {P::Div, "div"},
      {P::Neg, "neg"},         {P::Min, "minimum"},  {P::Max, "maximum"},     {P::Less, "lt"},
      {P::LessEqual, "le"},    {P::Equal, "eq"},     {P::And, "logical_and"}, {P::Or, "logical_or"},
      {P::Not, "logical_not"}, {P::Select, "where"}, {P::Cast, "_to_copy"}};
  static const std::map<P, const char*> kReductions = {
      {P::Add, "sum"}, {P::Mul, "prod"}, {P::Max, "amax"}, {P::Min, "amin"}};
  if (node.primitive() == P::Function) return math_function(node).op();
  if (node.primitive() == P::Mod) return "remainder";
  if (node.primitive() == P::Div && node.type == ValueType::Integer) return "floor_divide";
  const auto& names = node.is<ir::Reduce>() ? kReductions : kMaps;
  return names.contains(node.primitive()) ? names.at(node.primitive()) : nullptr;
}

/// A flag for each node up to `root`: whether that one needs it as a tensor.
std::vector<bool> needed_by(const Variant& variant, NodeId root) {
  std::vector<bool> needed(root + 1);
  needed[root] = true;
  for (NodeId id = root; id >= 0; --id) {
    needed[id] = needed[id] && !variant.nodes[id].uniform;
    if (!needed[id]) continue;
    for (const NodeId arg : variant.nodes[id].args) needed[arg] = true;
  }
  return needed;
}

AxisSet axes_below(const Variant& variant, NodeId root) {
  const std::vector<bool> needed = needed_by(variant, root);
  AxisSet axes = 0;
  for (NodeId id = 0; id <= root; ++id) {
    if (needed[id]) axes |= variant.nodes[id].axes | variant.nodes[id].over;
  }
  return axes;
}

/// Every value has all of the call's dimensions, with size 1 along those that its node lacks.
class Decomposer {
 public:
  Decomposer(Tracer& tracer, const BoundCall& call, const Binding& entry, const SlotReader& read,
             const RuleOpCaller& call_rule_op, const Slot& result)
      : tracer_(tracer),
        call_(call),
        variant_(*call.variant),
        entry_(entry),
        read_(read),
        call_rule_op_(call_rule_op),
        dims_(tracer, variant_, entry, axes_below(variant_, result.differentiable_value())) {
    if (tracer.block() == kNone) choice_.emplace(variant_, entry, dims_);
  }

  Value store(const Slot& slot) {
    const Value value = visit(slot.differentiable_value());
    return value.id < 0 ? value : dims_.to_slot(value, slot);
  }

 private:
  struct Block {
    Decomposer* whole;
    DimRef dim;
    int64_t start, length;
  };

  explicit Decomposer(const Block& block)
      : tracer_(block.whole->tracer_),
        call_(block.whole->call_),
        variant_(block.whole->variant_),
        entry_(block.whole->entry_),
        read_(block.whole->read_),
        call_rule_op_(block.whole->call_rule_op_),
        dims_(block.whole->dims_.of_block(block.dim, block.length)),
        block_(block) {}

  [[nodiscard]] DType dtype_of(ValueType type) const {
    if (type == ValueType::Real) return compute_dtype(call_.dtype);
    return type == ValueType::Integer ? DType::I64 : DType::Bool;
  }

  Value call(const char* op, const TraceArguments& arguments) {
    return tracer_.call(op, arguments)[0];
  }

  Value integer(const Sym& value) { return number(value, ValueType::Integer); }

  Value number(const Sym& value, ValueType type) { return tracer_.full({dtype_of(type)}, value); }

  Value load(const Node& node) {
    const Slot& slot = variant_.slots[node.as<ir::Load>().slot];
    const Value tensor = read_(node.as<ir::Load>().slot);
    if (tensor.id < 0) return slot.role == Role::Cotangent ? Value{} : number(slot.fill, node.type);
    const bool rounds = slot.parameter != kNone && call_.rounds_first(slot);
    const Value value = tracer_.convert(rounds ? tracer_.convert(tensor, call_.dtype) : tensor,
                                        dtype_of(node.type));
    return dims_.from_slot(value, slot);
  }

  Value rule_op(const Node& node) {
    const Slot& result = variant_.slots[node.as<ir::RuleOp>().shape_slot];
    const Value used = node.args.empty() ? Value{} : dims_.to_slot(visit(node.args[0]), result);
    return dims_.from_slot(call_rule_op_(variant_.calls[node.as<ir::RuleOp>().call].op, used),
                           result);
  }

  Value cast(Value value, ValueType type) {
    const DType dtype = dtype_of(type);
    if (type == ValueType::Integer && is_floating(tracer_.spec(value).dtype)) {
      const auto real = [&](double x) { return number(x, ValueType::Real); };
      const auto far = static_cast<double>(kFarInteger);
      const Value beyond = call("where", {call("lt", {real(0), value}), real(far), real(-far)});
      value = call("where", {call("lt", {call("abs", {value}), real(0x1p63)}), value, beyond});
    }
    return tracer_.convert(value, dtype);
  }

  Value reduce(const Node& node, Value value) {
    const Sizes dims = dims_.positions(node.over);
    if (dims.empty()) return value;
    // amax and amin refuse what has no elements.
    if ((node.primitive() == P::Max || node.primitive() == P::Min) &&
        dims_.size(node.over) == Sym(0)) {
      const Sym highest = node.type == ValueType::Real ? Sym(HUGE_VAL) : Sym(INT64_MAX);
      return number(node.primitive() == P::Min ? highest : apply(P::Sub, 0, highest), node.type);
    }
    return call(op_for(node), {dims_.filled(value, node.axes | node.over), dims, true});
  }

  /// A sum of products as a batch of matrix products, which never stores them all.
  Value contract(const Node& sum) {
    const Node& product = variant_.nodes[sum.args[0]];
    const AxisSet a = variant_.nodes[product.args[0]].axes;
    const AxisSet b = variant_.nodes[product.args[1]].axes;
    const Value left = visit(product.args[0]);
    const Value right = visit(product.args[1]);
    if (left.id < 0 || right.id < 0) return Value{};
    const AxisSet batch = a & b & ~sum.over;
    return dims_.ungrouped(call("bmm", {dims_.grouped(left, {batch, a & ~b, sum.over}),
                                        dims_.grouped(right, {batch, sum.over, b & ~a})}),
                           {batch, a & ~b, b & ~a});
  }

  Value scan(const Node& node, Value terms) {
    const std::vector<AxisSet> lines{node.axes & ~node.over, node.over};
    const auto in_scan_order = [&](Value value) {
      return node.as<ir::Scan>().reversed ? call("flip", {value, Sizes{1}}) : value;
    };
    return dims_.ungrouped(
        in_scan_order(call("cumsum", {in_scan_order(dims_.grouped(terms, lines)), 1})), lines);
  }

  Value sorted(const Node& node, Value keys) {
    const AxisSet ranks = axis_bit(node.as<ir::Sorted>().result_axis), lines = node.axes & ~ranks;
    const Values leading = tracer_.call(
        "topk", {dims_.grouped(keys, {lines, node.over}), std::vector{dims_.size(ranks)}, 1,
                 std::vector{entry_.evaluate(node.args[1])}});
    return dims_.ungrouped(leading[1], {lines, ranks});
  }

  /// The hidden op takes the terms and the factors, and runs along the first of two dimensions.
  Value linear_scan(const Node& node, const Values& args) {
    const ir::Recurrence kind = node.as<ir::Recurrence>();
    const auto states = std::ssize(variant_.nodes[kind.body].args);
    const auto is_zero = [](Value value) { return value.id < 0; };
    if (std::all_of(args.begin(), args.begin() + 2 * states, is_zero)) return {};
    const std::vector<AxisSet> lines{node.over, node.axes & ~node.over};
    const auto in_scan_order = [&](Value value) {
      return kind.reversed ? call("flip", {value, Sizes{0}}) : value;
    };
    Values& results = scans_[{node.args, node.axes, node.over, kind.reversed}];
    if (results.empty()) {
      TraceArguments arguments;
      for (const Value arg : std::span(args).subspan(states)) {
        const Value value = is_zero(arg) ? number(0.0, ValueType::Real) : arg;
        arguments.emplace_back(in_scan_order(dims_.grouped(value, lines)));
      }
      results = tracer_.call(find_callee(call_.op, variant_.calls[kind.call].op), arguments);
    }
    return dims_.ungrouped(in_scan_order(results[kind.state]), lines);
  }

  Value coordinate(int axis) {
    const Value line = call("_positions", {std::vector{dims_.size(axis_bit(axis))}});
    return dims_.ungrouped(line, {axis_bit(axis)});
  }

  /// Where the indices of a Gather or an Adjoint point in a dense tensor over `axes`, or -1.
  Value flat_positions(const Node& node, const Values& args, AxisSet axes, bool clamps) {
    Value flat = integer(0);
    Value outside = number(false, ValueType::Boolean);
    size_t arg = 1;
    for (const int axis : members(axes)) {
      const Sym extent = dims_.size(axis_bit(axis));
      Value position = contains(node.over, axis) ? args[arg++] : coordinate(axis);
      if (contains(node.over, axis)) {
        const Value last = integer(apply(P::Sub, extent, 1));
        if (clamps) position = call("maximum", {call("minimum", {position, last}), integer(0)});
        const Value beyond =
            call("logical_or", {call("lt", {position, integer(0)}), call("lt", {last, position})});
        outside = call("logical_or", {outside, beyond});
      }
      flat = call("add", {call("mul", {flat, integer(extent)}), position});
    }
    return call("where", {outside, integer(-1), flat});
  }

  static std::vector<AxisSet> one_by_one(AxisSet axes) {
    std::vector<AxisSet> groups;
    for (const int axis : members(axes)) groups.push_back(axis_bit(axis));
    return groups;
  }

  Value gather(const Node& node, const Values& args) {
    const AxisSet axes = variant_.nodes[node.args[0]].axes | node.over;
    const bool fills = gather_fill(node) != kNone;
    const Value flat = flat_positions(node, args, axes, !fills);
    const Value taken = call("_take", {dims_.grouped(args[0], one_by_one(axes)), flat});
    return fills ? call("where", {call("lt", {flat, integer(0)}), args.back(), taken}) : taken;
  }

  Value scatter(const Node& node, const Values& args) {
    AxisSet space = 0;
    for (const NodeId arg : node.args) space |= variant_.nodes[arg].axes;
    const Value flat = dims_.filled(flat_positions(node, args, node.axes, false), space);
    const char* largest = node.type == ValueType::Real ? "_put_maxima" : "_put_largest";
    const Value sums =
        call(node.primitive() == P::Max ? largest : "_put_sums",
             {dims_.filled(args[0], space), flat, std::vector{dims_.size(node.axes)}});
    return dims_.ungrouped(sums, one_by_one(node.axes));
  }

  /// Missing cotangents are zeros that are never made. Empty if the node needs them all the same.
  std::optional<Value> without_zeros(const Node& node, const Values& args) {
    const bool first = args.front().id < 0;
    const bool last = args.back().id < 0;
    if (node.is<ir::Gather>()) {
      return first && (last || gather_fill(node) == kNone) ? std::optional(Value{}) : std::nullopt;
    }
    if (!node.is<ir::Map>() || node.primitive() == P::Neg || node.primitive() == P::Div) {
      return first ? std::optional(Value{}) : std::nullopt;
    }
    if (node.primitive() == P::Mul && (first || last)) return Value{};
    if ((node.primitive() == P::Add || node.primitive() == P::Sub) && last) return args.front();
    if (node.primitive() == P::Add && first) return args.back();
    return {};
  }

  Value compute(NodeId id) {
    const Node& node = variant_.nodes[id];
    if (node.is<ir::Zero>()) return {};
    if (node.uniform) return number(entry_.evaluate(id), node.type);
    if (node.is<ir::Load>()) return load(node);
    if (node.is<ir::RuleOp>()) return rule_op(node);
    if (node.is<ir::Coordinate>()) return coordinate(members(node.axes)[0]);
    if (is_matrix_product(variant_, node)) return contract(node);
    if (node.primitive() == P::Select && variant_.nodes[node.args[0]].uniform) {
      const Sym condition = entry_.evaluate(node.args[0]);
      if (condition.is_constant()) return visit(node.args[condition.integer() != 0 ? 1 : 2]);
    }
    Values args;
    for (const NodeId arg : node.args) args.push_back(visit(arg));
    if (node.is<ir::Recurrence>()) return linear_scan(node, args);
    if (const std::optional<Value> simpler = without_zeros(node, args)) return *simpler;
    for (Value& arg : args) arg = arg.id < 0 ? number(0.0, ValueType::Real) : arg;
    if (node.is<ir::Reduce>()) return reduce(node, args[0]);
    if (node.is<ir::Scan>()) return scan(node, args[0]);
    if (node.is<ir::Sorted>()) return sorted(node, args[0]);
    if (node.is<ir::Gather>()) return gather(node, args);
    if (node.is<ir::Scatter, ir::Adjoint>()) return scatter(node, args);
    if (node.primitive() == P::Window) {
      const Value start = call("sub", {call("mul", {args[0], args[2]}), args[3]});
      return call("add", {start, call("mul", {args[1], args[4]})});
    }
    if (node.primitive() == P::Cast) return cast(args[0], node.type);
    return call(op_for(node), {args.begin(), args.end()});
  }

  Value in_blocks(NodeId id, const BlockChoice::Cut& cut) {
    const AxisSet axes = variant_.nodes[id].axes;
    const int64_t extent = entry_.extent(cut.dim).integer();
    Values parts;
    for (int64_t start = 0; start < extent; start += cut.length) {
      Decomposer block({this, cut.dim, start, std::min(cut.length, extent - start)});
      Value part;
      {
        const Tracer::InBlock in_block(tracer_, tracer_.new_block());
        part = block.compute(id);
        if (part.id < 0) return {};
        part = block.dims_.filled(part, axes);
      }
      if (parts.empty() || contains(axes, cut.dim.axis)) {
        parts.push_back(part);
      } else {
        parts[0] = call("add", {parts[0], part});
      }
    }
    const auto along = static_cast<int64_t>(dims_.position(cut.dim));
    return parts.size() == 1 ? parts[0] : call("cat", {parts, along});
  }

  Value cut_from_whole(NodeId id, const Block& block) {
    const AxisSet axes = variant_.nodes[id].axes;
    Value whole;
    {
      const Tracer::InBlock outside(tracer_, kNone);
      whole = block.whole->visit(id);
    }
    if (whole.id < 0 || !contains(axes, block.dim.axis)) return whole;
    return tracer_.narrow(block.whole->dims_.filled(whole, axes),
                          static_cast<int>(dims_.position(block.dim)), block.start, block.length);
  }

  Value visit(NodeId id) {
    if (const auto found = done_.find(id); found != done_.end()) return found->second;
    if (block_ && !is_local(variant_.nodes[id], block_->dim.axis))
      return done_[id] = cut_from_whole(id, *block_);
    const auto cut = choice_ ? choice_->cut_for(id) : std::nullopt;
    return done_[id] = cut ? in_blocks(id, *cut) : compute(id);
  }

  Tracer& tracer_;
  const BoundCall& call_;
  const Variant& variant_;
  const Binding& entry_;
  const SlotReader& read_;
  const RuleOpCaller& call_rule_op_;
  Dimensions dims_;
  std::optional<BlockChoice> choice_;  ///< Empty inside a block.
  std::optional<Block> block_;
  std::map<NodeId, Value> done_;
  /// The states of each linear scan, by its arguments, axes and direction.
  std::map<std::tuple<std::vector<NodeId>, AxisSet, AxisSet, bool>, Values> scans_;
};

}  // namespace

bool can_decompose(const Variant& variant, NodeId root) {
  const std::vector<bool> needed = needed_by(variant, root);
  for (NodeId id = 0; id <= root; ++id) {
    if (needed[id] && has_no_registered_op(variant.nodes[id])) return false;
  }
  return true;
}

Value decompose(Tracer& tracer, const BoundCall& call, const Binding& entry, int slot,
                const SlotReader& read, const RuleOpCaller& call_rule_op) {
  const Slot& result = call.variant->slots[slot];
  return Decomposer(tracer, call, entry, read, call_rule_op, result).store(result);
}

}  // namespace halograd::internal
