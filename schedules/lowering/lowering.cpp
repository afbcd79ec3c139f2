#include "schedules/lowering/lowering.h"

#include <algorithm>

#include "ops/ir/stored_dtypes.h"
#include "ops/math/kernels.h"
#include "ops/math/rare_branch.h"
#include "ops/math/vector_math.h"
#include "schedules/lowering/stages.h"
#include "schedules/passes/kept_stage.h"
#include "schedules/passes/prefetch.h"

namespace halograd::internal {
namespace {

using Halide::cast;
using Halide::Int;
using Halide::Type;
using Halide::Internal::Call;
using P = Primitive;

constexpr int kLargestIndex = 1 << 30;

Type real_type(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::I64) return Int(64);
  return Halide::Float(arithmetic == Arithmetic::F32 ? 32 : 64);
}

/// Defined for every float, as a bare conversion is not. The select also keeps Halide from merging
/// the conversion with a later one to an unsigned type, which loses negative numbers.
Expr converted(const Expr& x, Type integer) {
  const auto real = [&](double value) { return FloatPolicy::constant(x.type(), value); };
  const int64_t far = integer.bits() == 64 ? kFarInteger : kLargestIndex;
  const double limit = integer.bits() == 64 ? 0x1p63 : kLargestIndex;
  const Expr beyond = select(real(0) < x, Halide::Internal::make_const(integer, far),
                             Halide::Internal::make_const(integer, -far));
  return select(real(-limit) < x && x < real(limit), cast(integer, x), beyond);
}

bool is_conversion(const Graph& graph, const Node& node) {
  return is_map(node, P::Cast) && node.type == ValueType::Integer &&
         graph[node.args[0]].type == ValueType::Real;
}

/// Positions from sizes alone are computed in 32 bits, which vectorizes on every target.
bool needs_64_bits(const Graph& graph, NodeId id) {
  return graph.any_of(id, [&](const Node& node) {
    return node.is<ir::Load, ir::Argument>() || is_conversion(graph, node);
  });
}

/// Halide's quotient and remainder are Euclid's, which round up for a negative divisor.
Expr floor_divided(const Expr& a, const Expr& b, bool remainder) {
  if (Halide::Internal::is_positive_const(b)) return remainder ? a % b : a / b;
  const Expr overshoots = b < 0 && a % b != 0;
  return remainder ? select(overshoots, a % b + b, a % b) : select(overshoots, a / b - 1, a / b);
}

Expr guarded_load(const Expr& load, AxisSet loops, const Point& point) {
  if ((loops & point.guarded) == 0) return load;
  return Call::make(load.type(), Call::if_then_else, {point.guard, load}, Call::PureIntrinsic);
}

}  // namespace

bool is_slow(const Node& node) {
  constexpr std::array kSlow = {P::Div, P::Mod, P::Function};
  return node.is<ir::Map>() && std::count(kSlow.begin(), kSlow.end(), node.primitive()) != 0;
}

std::vector<Expr> parts(const Halide::FuncRef& value) {
  if (value.size() == 1) return {value};
  return Halide::Tuple(value).as_vector();
}

std::vector<Expr> Point::along(AxisSet loops) const {
  std::vector<Expr> positions;
  for (const int loop : members(loops)) positions.push_back(at.at(loop));
  return positions;
}

Lowering::Lowering(const KernelGraph& kernel, Arithmetic arithmetic, const Halide::Target& target,
                   const Knobs& knobs)
    : kernel_(kernel),
      target_(target),
      arithmetic_(arithmetic),
      real_(real_type(arithmetic)),
      policy_(target),
      knobs_(knobs) {
  for (size_t loop = 0; loop < kernel.kernel.loops.size(); ++loop) {
    extents_.emplace_back("extent_" + std::to_string(loop));
    extents_.back().set_min_value(0);
  }
  for (const ValueType type : kernel.scalar_types) {
    const bool is_float = type == ValueType::Real && real_.is_float();
    scalars_.emplace_back(is_float ? Halide::Float(64) : Int(64),
                          "scalar_" + std::to_string(scalars_.size()));
  }
  for (int index = 0; index < static_cast<int>(kernel.values.size()); ++index) {
    const Buffer& buffer = kernel.kernel.buffers[index];
    if (buffer.written) continue;
    const int dimensions = static_cast<int>(buffer.dims.size());
    Halide::ImageParam image(storage_type(kernel.buffer_types[index]), dimensions,
                             "in_" + std::to_string(index));
    for (int dim = 0; dim < dimensions; ++dim) image.dim(dim).set_bounds(0, size(buffer.dims[dim]));
    if (dimensions > 0 && (buffer.inner_stride != InnerStride::Unit || is_for_gpu()))
      image.dim(0).set_stride(Expr());
    inputs_.emplace(index, image);
  }
}

Type Lowering::storage_type(ValueType type) const {
  if (type == ValueType::Real) return real_;
  return type == ValueType::Integer ? Int(64) : Halide::UInt(8);
}

Var Lowering::var(int loop) { return {"x" + std::to_string(loop)}; }

std::vector<Var> Lowering::vars(AxisSet loops) {
  std::vector<Var> all;
  for (const int loop : members(loops)) all.push_back(var(loop));
  return all;
}

Expr Lowering::extent(int loop) const {
  const int fixed = kernel_.kernel.loops[loop].fixed;
  return fixed == 0 ? Expr(extents_[loop]) : Expr(fixed);
}

bool Lowering::is_kept(NodeId id) const {
  const Node node = graph()[id];
  return node.is<ir::Load>() && kernel_.kernel.buffers[node.as<ir::Load>().slot].is_kept;
}

Func Lowering::packed(NodeId operand, const std::string& name) const {
  return Func(is_kept(operand) ? kKeptStage : name);
}

Expr Lowering::size(AxisSet loops) const {
  Expr product = 1;
  for (const int loop : members(loops)) product *= extent(loop);
  return Halide::Internal::simplify(product);
}

Expr Lowering::threads() { return once(Call::make(Int(32), kThreadCount, {}, Call::Extern)); }

Point Lowering::point(AxisSet loops) {
  Point point;
  for (const int loop : members(loops)) point.at[loop] = var(loop);
  return point;
}

void Lowering::place(Point& point, AxisSet loops, const Expr& flat) const {
  point.merged[loops] = flat;
  Expr rest = flat;
  const std::vector<int> all = members(loops);
  for (const int loop : all) {
    point.at[loop] = loop == all.back() ? rest : rest % max(extent(loop), 1);
    rest /= max(extent(loop), 1);
  }
}

Expr Lowering::flat_position(AxisSet loops, const Point& point) const {
  if (const auto known = point.merged.find(loops); known != point.merged.end())
    return known->second;
  const std::vector<int> all = members(loops);
  Expr flat = point.at.at(all.back());
  for (auto loop = all.rbegin() + 1; loop != all.rend(); ++loop) {
    flat = flat * extent(*loop) + point.at.at(*loop);
  }
  return flat;
}

Expr Lowering::value(NodeId id, Point& point) {
  if (const auto found = point.memo.find(id); found != point.memo.end()) return found->second;
  const auto provider = providers_.find(id);
  const Expr result =
      provider != providers_.end() ? provider->second(point) : compute(graph()[id], point);
  return point.memo[id] = result;
}

Expr Lowering::index(NodeId id, Point& point) {
  const Node node = graph()[id];
  if (node.is<ir::Attribute>() &&
      narrowed_scalars_.insert(node.as<ir::Attribute>().parameter).second) {
    require(scalar(node) >= -kLargestIndex && scalar(node) <= kLargestIndex);
  }
  if (is_conversion(graph(), node) && real_.is_float() && !providers_.contains(id))
    return converted(value(node.args[0], point), Int(32));
  const Expr whole = value(id, point);
  return cast<int32_t>(needs_64_bits(graph(), id) ? clamp(whole, -kLargestIndex, kLargestIndex)
                                                  : whole);
}

Expr Lowering::compute(const Node& node, Point& point) {
  switch (node.kind()) {
    case kKind<ir::Constant>:
      if (node.type == ValueType::Boolean) return Halide::Internal::make_bool(!is_nothing(node));
      return FloatPolicy::constant(storage_type(node.type), node.as<ir::Constant>().number);
    case kKind<ir::Attribute>:
      if (node.type == ValueType::Boolean) return scalar(node) != 0;
      return cast(storage_type(node.type), scalar(node));
    case kKind<ir::Coordinate>:
      return flat_position(node.axes, point);
    case kKind<ir::Load>:
      return load(node, point);
    case kKind<ir::Map>:
      return map(node, point);
    case kKind<ir::Gather>: {
      std::map<int, Expr> positions;
      AxisSet guarded = 0;
      for (const auto& [loop, position] : indices_of(node)) {
        const Node own = graph()[position];
        positions[loop] = own.uniform || is_conversion(graph(), own) ? index(position, point)
                                                                     : value(position, point);
        if ((graph()[position].axes & point.guarded) != 0) guarded |= axis_bit(loop);
      }
      const NodeId fill = gather_fill(node);
      if (slides_with_lanes(node))
        return masked_gather(node.args[0], positions, value(fill, point), point);
      return gather(node.args[0], positions, fill == kNone ? Expr() : value(fill, point), point,
                    guarded);
    }
    default:
      throw DefinitionError("its schedule left a reduction without a place");
  }
}

std::vector<Expr> Lowering::position(int buffer, const Point& point) const {
  std::vector<Expr> positions;
  for (const AxisSet dim : kernel_.kernel.buffers[buffer].dims) {
    positions.push_back(flat_position(dim, point));
  }
  return positions;
}

/// An output's Func may not be defined yet, but Halide knows a buffer by its name alone.
Halide::Parameter Lowering::parameter_of(int buffer) const {
  if (!kernel_.kernel.buffers[buffer].written) return input(buffer).parameter();
  std::string name;
  for (const std::vector<int>& group : kernel_.output_groups()) {
    if (std::ranges::count(group, buffer) == 0) continue;
    name = "out_" + std::to_string(group[0]);
    if (group.size() > 1) name += "." + std::to_string(buffer - group[0]);
  }
  return {storage_type(kernel_.buffer_types[buffer]), true,
          static_cast<int>(kernel_.kernel.buffers[buffer].dims.size()), name};
}

Expr Lowering::address(int buffer, const std::vector<Expr>& position) const {
  const Halide::Parameter parameter = parameter_of(buffer);
  if (internal::stored_dtypes(kernel_.kernel.buffers[buffer], arithmetic_).empty())
    return address_in(parameter, position);
  return address_in(parameter, position, sizes_.add(stored_bytes(parameter)));
}

Expr Lowering::load(const Node& node, const Point& point) {
  const int buffer = node.as<ir::Load>().slot;
  const Expr stored = guarded_load(inputs_.at(buffer)(position(buffer, point)), node.axes, point);
  return node.type == ValueType::Boolean ? stored != 0 : stored;
}

/// Halide's checks of a Func's bounds, though dropped, teach it that none of its loops is empty,
/// and it would then take a clamp to 0 for needless. So the end of such a loop is hidden from it.
Expr Lowering::last_position(int loop) {
  const std::vector<std::vector<int>> groups = kernel_.output_groups();
  AxisSet stored = 0;
  for (const Stage& stage : find_stages(kernel_)) stored |= stage.axes;
  for (const std::vector<int>& group : groups) stored |= kernel_.loops_of(group[0]);
  // The planner calls no kernel whose outputs are all empty.
  AxisSet never_empty = stored;
  for (const std::vector<int>& group : groups) never_empty &= kernel_.loops_of(group[0]);
  return contains(stored & ~never_empty, loop) ? once(extent(loop) - 1) : extent(loop) - 1;
}

Expr Lowering::gather(NodeId source, const std::map<int, Expr>& positions, const Expr& fill,
                      const Point& point, AxisSet guarded) {
  Point there{point.at, point.merged, point.guard, point.guarded};
  Expr inside = Halide::Internal::const_true();
  for (const auto& [loop, position] : positions) {
    const Expr last = cast(position.type(), last_position(loop));
    const Expr zero = cast(position.type(), 0);
    const bool from_data = position.type().bits() == 64;
    // `likely` lets Halide split off a middle stretch of the loop that needs no clamp.
    const Expr usual = from_data ? position : likely(position);
    there.at[loop] = cast<int32_t>(max(min(usual, last), zero));
    inside = inside && zero <= position && position <= last;
    there.guarded &= ~axis_bit(loop);
    std::erase_if(there.merged,
                  [&, axis = loop](const auto& m) { return contains(m.first, axis); });
  }
  there.guarded |= guarded;
  const Expr read = value(source, there);
  return fill.defined() ? select(inside, likely(read), cast(read.type(), fill)) : read;
}

/// Clamped positions would have each lane load by itself, and a window's edges move with its tap.
bool Lowering::slides_with_lanes(const Node& gather) const {
  if (is_for_gpu() || gather_fill(gather) == kNone || kernel_.has_authors_code()) return false;
  const std::set<Pattern> plain{Pattern::Window, Pattern::RowReduce, Pattern::ColumnReduce,
                                Pattern::RowFused};
  const auto is_indirect = [](const Node& node) {
    return !node.uniform && !node.is<ir::Map, ir::Load>();
  };
  const auto slides = [&](const auto& entry) {
    const Node index = graph()[entry.second];
    return is_map(index, P::Window) && graph()[index.args[0]].axes == 1 &&
           is_constant(graph()[index.args[2]], 1);
  };
  return plain.contains(kernel_.pattern) && std::ranges::any_of(indices_of(gather), slides) &&
         !graph().any_of(gather.args[0], is_indirect) &&
         std::ranges::none_of(graph().reachable({gather.args[0]}),
                              [&](NodeId id) { return providers_.contains(id); });
}

Expr Lowering::masked_gather(NodeId source, const std::map<int, Expr>& positions, const Expr& fill,
                             const Point& point) {
  Point there{point.at, {}, point.guarded == 0 ? always() : point.guard, point.guarded};
  for (const auto& [loop, position] : positions) {
    const Expr last = last_position(loop);
    there.at[loop] = unsafe_promise_clamped(position, 0, last);
    there.guard = there.guard && 0 <= position && position <= last;
    there.guarded |= axis_bit(loop);
  }
  const Expr read = value(source, there);
  return select(there.guard, read, cast(read.type(), fill));
}

std::vector<Expr> Lowering::operands(const Node& node, size_t first, Point& point) {
  const auto args = std::vector(node.args.begin() + static_cast<long>(first), node.args.end());
  const bool integers = graph()[args[0]].type == ValueType::Integer;
  const bool wide = std::any_of(args.begin(), args.end(),
                                [&](NodeId arg) { return needs_64_bits(graph(), arg); });
  std::vector<Expr> values;
  for (const NodeId arg : args) {
    if (!integers) {
      values.push_back(value(arg, point));
    } else {
      values.push_back(wide ? cast<int64_t>(value(arg, point)) : index(arg, point));
    }
  }
  return values;
}

bool Lowering::is_product(NodeId id) const {
  const Node node = graph()[id];
  return is_map(node, P::Mul) && node.type == ValueType::Real && real_.is_float() &&
         !providers_.contains(id);
}

Expr Lowering::added(NodeId id, const Expr& addend, Point& point) {
  if (!is_product(id)) return wrapping(addend, cast(addend.type(), value(id, point)), std::plus());
  const std::vector<Expr> factors = operands(graph()[id], 0, point);
  return policy_.multiply_add(factors[0], factors[1], addend);
}

/// Defined for the quotient or the remainder of a byte by a power of two.
Expr Lowering::bits_of_byte(const Node& node, Point& point) {
  const bool is_quotient = is_function(node, Math::floor_divide);
  if (!is_quotient && !is_function(node, Math::remainder)) return {};
  const Node byte = graph()[node.args[0]];
  if (!byte.is<ir::Load>() || std::ranges::count(kernel_.u8_buffers, byte.as<ir::Load>().slot) == 0)
    return {};
  for (int shift = 1; shift < 8; ++shift) {
    if (!is_constant(graph()[node.args[1]], 1 << shift)) continue;
    const Expr whole = cast<int32_t>(value(node.args[0], point));
    return cast(real_, is_quotient ? whole >> shift : whole & ((1 << shift) - 1));
  }
  return {};
}

Expr Lowering::map(const Node& node, Point& point) {
  if (node.primitive() == P::Select) {
    const std::vector<Expr> arms = operands(node, 1, point);
    Expr condition = value(node.args[0], point);
    if (is_for_gpu() && graph()[node.args[0]].axes == 0 && reads_data(graph(), node.args[0]))
      condition = opaque(condition);
    if (graph()[node.args[0]].axes != 0 ||
        (!graph().any_of(node.args[1], is_slow) && !graph().any_of(node.args[2], is_slow))) {
      return select(condition, arms[0], arms[1]);
    }
    return branch(condition, arms[0], arms[1]);
  }
  if (node.primitive() == P::Function) {
    if (Expr bits = bits_of_byte(node, point); bits.defined()) return bits;
    std::vector<Expr> values;
    values.reserve(node.args.size());
    for (const NodeId arg : node.args) values.push_back(value(arg, point));
    return lower_function(policy_, node.as<ir::Map>().function, real_, values);
  }
  if (node.primitive() == P::Cast) {
    const Expr x = value(node.args[0], point);
    if (node.type == ValueType::Boolean) return x != FloatPolicy::constant(x.type(), 0);
    if (node.type == ValueType::Real) return cast(real_, x);
    if (x.type().is_float()) return converted(x, Int(64));
    return needs_64_bits(graph(), node.args[0]) || is_conversion(graph(), node) ? cast<int64_t>(x)
                                                                                : cast<int32_t>(x);
  }
  // Fusing here, and not in a later pass, gives a node the same bits wherever it is computed.
  for (const int side : {0, 1}) {
    if (node.primitive() == P::Add && is_product(node.args[side]) &&
        graph()[node.args[side]].axes == node.axes) {
      return added(node.args[side], value(node.args[1 - side], point), point);
    }
  }
  return arithmetic(node, point);
}

Expr Lowering::arithmetic(const Node& node, Point& point) {
  const std::vector<Expr> x = operands(node, 0, point);
  const bool truncates = node.type == ValueType::Real && !real_.is_float();
  switch (node.primitive()) {
    case P::Add:
      return wrapping(x[0], x[1], std::plus());
    case P::Sub:
      return wrapping(x[0], x[1], std::minus());
    case P::Mul:
      return wrapping(x[0], x[1], std::multiplies());
    case P::Div:
      if (node.type == ValueType::Integer) return floor_divided(x[0], x[1], false);
      return truncates ? kernels::integer_divide(x[0], x[1]) : x[0] / x[1];
    case P::Mod:
      return floor_divided(x[0], x[1], true);
    case P::Neg:
      return truncates ? wrapping(cast<int64_t>(0), x[0], std::minus()) : FloatPolicy::negate(x[0]);
    case P::Min:
      return FloatPolicy::minimum(x[0], x[1]);
    case P::Max:
      return FloatPolicy::maximum(x[0], x[1]);
    case P::Less:
      return x[0] < x[1];
    case P::LessEqual:
      return FloatPolicy::less_equal(x[0], x[1]);
    case P::Equal:
      // Halide's bounds take any float to equal itself, and it then skips what NaN would need.
      if (node.args[0] == node.args[1] && x[0].type().is_float()) return !Halide::is_nan(x[0]);
      return x[0] == x[1];
    case P::And:
      return x[0] && x[1];
    case P::Or:
      return x[0] || x[1];
    case P::Not:
      return !x[0];
    case P::Window:
      return x[0] * x[2] - x[3] + x[1] * x[4];
    default:
      throw DefinitionError(std::string(primitive_name(node.primitive())) + "() is no arithmetic");
  }
}

void Lowering::provide(NodeId id, std::function<Expr(const Point&)> read) {
  providers_[id] = std::move(read);
}

void Lowering::provide(const std::vector<NodeId>& ids, const Func& func) {
  for (size_t part = 0; part < ids.size(); ++part) {
    const AxisSet loops = graph()[ids[part]].axes;
    provide(ids[part], [=](const Point& point) {
      return guarded_load(parts(func(point.along(loops)))[part], loops, point);
    });
  }
}

void Lowering::provide(const std::vector<NodeId>& ids, const std::vector<Expr>& values) {
  for (size_t part = 0; part < ids.size(); ++part)
    provide(ids[part], [value = values[part]](const Point&) { return value; });
}

std::vector<Expr> Lowering::results(const std::vector<int>& group, Point& point) {
  std::vector<Expr> values;
  values.reserve(group.size());
  for (const int buffer : group) {
    values.push_back(
        cast(storage_type(kernel_.buffer_types[buffer]), value(kernel_.values[buffer], point)));
  }
  return values;
}

Func Lowering::define_output(const std::vector<int>& group, const std::vector<Var>& args,
                             Point point) {
  const std::vector<Expr> values = results(group, point);
  Func output("out_" + std::to_string(group[0]));
  output(args) = Halide::Tuple(values);
  return add_output(group[0], output);
}

Func Lowering::declare_output() {
  return declare_output({static_cast<int>(kernel_.values.size()) - 1});
}

Func Lowering::declare_output(const std::vector<int>& group, std::vector<Var> args) {
  Func output("out_" + std::to_string(group[0]));
  args.resize(kernel_.kernel.buffers[group[0]].dims.size());
  std::vector<Expr> nothing;
  nothing.reserve(group.size());
  for (const int buffer : group)
    nothing.push_back(Halide::undef(storage_type(kernel_.buffer_types[buffer])));
  output(args) = Halide::Tuple(nothing);
  return add_output(group[0], output);
}

Halide::FuncRef Lowering::output_at(const Point& point) const {
  const auto& [buffer, output] = *outputs_.begin();
  return output(position(buffer, point));
}

Expr Lowering::result(Point point, const Expr& sum) {
  point.memo = {{kernel_.nodes_of<ir::Reduce>().at(0), sum}};
  return value(kernel_.values.back(), point);
}

Func Lowering::add_output(int first_buffer, Func output) {
  std::vector<Halide::OutputImageParam> images = output.output_buffers();
  const Buffer& buffer = kernel_.kernel.buffers[first_buffer];
  for (int dim = 0; dim < static_cast<int>(buffer.dims.size()); ++dim) {
    images[0].dim(dim).set_bounds(0, size(buffer.dims[dim]));
  }
  for (Halide::OutputImageParam& image : images) {
    if (!buffer.dims.empty() && (buffer.inner_stride == InnerStride::Any || is_for_gpu()))
      image.dim(0).set_stride(Expr());
  }
  return outputs_[first_buffer] = std::move(output);
}

Func Lowering::define_output(const std::vector<int>& group) {
  const AxisSet loops = kernel_.loops_of(group[0]);
  return define_output(group, vars(loops), point(loops));
}

void Lowering::compute_whole(Func func, AxisSet loops) const {
  func.compute_root();
  for (const int loop : members(loops)) func.bound(var(loop), 0, extent(loop));
}

Halide::Pipeline Lowering::pipeline() const {
  std::vector<Func> outputs;
  outputs.reserve(outputs_.size());
  for (const auto& [buffer, output] : outputs_) outputs.push_back(output);
  Halide::Pipeline pipeline(outputs);
  branch_on_rare_paths(pipeline);
  resolve_markers(pipeline, sizes_);
  if (std::ranges::any_of(kernel_.kernel.buffers, &Buffer::is_kept)) keep_stage(pipeline);
  for (const Expr& condition : requirements_) pipeline.add_requirement(condition);
  return pipeline;
}

std::vector<Halide::Parameter> Lowering::parameters() const {
  std::vector<Halide::Parameter> all;
  all.reserve(extents_.size() + scalars_.size() + inputs_.size());
  for (const auto& extent : extents_) all.push_back(extent.parameter());
  for (const auto& scalar : scalars_) all.push_back(scalar.parameter());
  for (const auto& [buffer, image] : inputs_) all.push_back(image.parameter());
  return all;
}

std::map<int, std::string> Lowering::buffer_names() const {
  std::map<int, std::string> names;
  for (const auto& [buffer, image] : inputs_) names[buffer] = image.name();
  for (const auto& [first, output] : outputs_) {
    const std::vector<std::vector<int>> groups = kernel_.output_groups();
    const auto group = std::ranges::find(groups, first, [](const auto& each) { return each[0]; });
    const std::vector<Halide::OutputImageParam> images = output.output_buffers();
    for (size_t part = 0; part < images.size(); ++part)
      names[group->at(part)] = images[part].name();
  }
  return names;
}

StoredDTypes Lowering::stored_dtypes() const {
  StoredDTypes found;
  for (const auto& [buffer, name] : buffer_names()) {
    std::vector<DType> dtypes =
        internal::stored_dtypes(kernel_.kernel.buffers[buffer], arithmetic_);
    if (!dtypes.empty()) found[name] = std::move(dtypes);
  }
  return found;
}

std::vector<DType> Lowering::usual_dtypes() const {
  constexpr size_t kFewNodes = 16;
  if (kernel_.pattern == Pattern::Dots) return {DType::BF16, DType::U8, DType::I8};
  const bool streams =
      kernel_.pattern == Pattern::Elementwise || kernel_.pattern == Pattern::RowReduce;
  const std::vector<Node>& nodes = kernel_.graph.nodes();
  if (arithmetic_ != Arithmetic::I64 || !streams || nodes.size() > kFewNodes ||
      std::ranges::any_of(nodes, is_slow) || !kernel_.nodes_of<ir::Gather>().empty())
    return {};
  return {DType::U8, DType::I8, DType::Bool};
}

std::set<std::string> Lowering::splat_strides() const {
  std::set<std::string> names;
  for (const auto& [buffer, image] : inputs_) {
    if (kernel_.kernel.buffers[buffer].inner_stride == InnerStride::UnitOrSplat) {
      names.insert(image.name() + ".stride.0");
    }
  }
  return names;
}

}  // namespace halograd::internal
