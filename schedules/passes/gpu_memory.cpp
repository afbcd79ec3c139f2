#include "schedules/passes/gpu_memory.h"

#include "halograd/internal/pack.h"
#include "schedules/passes/gpu_passes.h"

namespace halograd::internal::gpu {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::cast;
using Halide::Expr;
using Halide::Float;
using Halide::Int;
using Halide::Parameter;
using Halide::reinterpret;
using Halide::Type;
using Halide::UInt;

Expr branch(const Expr& condition, const Expr& yes, const Expr& no) {
  return Call::make(yes.type(), Call::if_then_else, {condition, yes, no}, Call::PureIntrinsic);
}

Expr read(const Parameter& buffer, Type type, const Expr& index) {
  return Load::make(type, buffer.name(), index, {}, buffer, const_true(type.lanes()),
                    {type.lanes(), 0});
}

Stmt written(const Parameter& buffer, const Expr& index, const Expr& value) {
  const int lanes = value.type().lanes();
  return Store::make(buffer.name(), value, index, buffer, const_true(lanes), {lanes, 0});
}

Expr handle_of(const Parameter& buffer) {
  return Variable::make(Halide::type_of<halide_buffer_t*>(), buffer.name() + ".buffer");
}

Expr of_dimension(const Parameter& buffer, const char* getter, int dim) {
  return Call::make(Int(32), getter, {handle_of(buffer), dim}, Call::Extern);
}

Expr joined_lanes(const std::vector<Expr>& lanes) {
  return lanes.size() == 1 ? lanes[0] : Shuffle::make_concat(lanes);
}

/// Of a quad's elements in 16 bits, which are one word of 64.
Expr word_at(const Expr& index) { return index >> 2; }

Expr widened(const Expr& bits, const Expr& format) {
  return select(format == HG_STORED_F16, Call::make(Float(32), kFromHalf, {bits}, Call::PureExtern),
                reinterpret<float>(cast<uint32_t>(bits) << 16));
}

Expr narrowed(const Expr& value, const Expr& format) {
  const Expr bits = reinterpret<uint32_t>(value);
  const Expr is_nan = (bits & Expr(0x7FFFFFFFU)) > Expr(0x7F800000U);
  const Expr nearest_even = bits + Expr(0x7FFFU) + ((bits >> 16) & Expr(1U));
  return select(format == HG_STORED_F16, Call::make(UInt(16), kToHalf, {value}, Call::PureExtern),
                cast<uint16_t>(select(is_nan, bits | Expr(0x400000U), nearest_even) >> 16));
}

}  // namespace

bool Arguments::is_quad(Type element, const std::vector<Expr>& indices) {
  return indices.size() == kQuad && element.bits() == 32;
}

bool Arguments::has_format(const Parameter& buffer) const {
  return buffer.type() == Float(32) && buffers_.of_any_format.contains(buffer.name());
}

Expr Arguments::format(const Parameter& buffer) {
  used_.emplace(buffer.name(), buffer);
  return Variable::make(Int(32), buffer.name() + ".format");
}

Expr Arguments::is_whole(const Parameter& buffer, const std::vector<Expr>& indices) {
  used_.emplace(buffer.name(), buffer);
  Expr misfit = Variable::make(Int(32), buffer.name() + ".misaligned") | (indices[0] & (kQuad - 1));
  for (int lane = 1; lane < kQuad; ++lane) misfit = misfit | (indices[lane] ^ (indices[0] + lane));
  return Variable::make(Int(32), buffer.name() + ".whole") != 0 || misfit == 0;
}

Expr Arguments::is_always_whole(const Parameter& buffer) const {
  if (!buffers_.in_quads.contains(buffer.name())) return const_false();
  Expr misfit = Variable::make(Int(32), buffer.name() + ".misaligned") |
                buffers_.inner_extent % kQuad |
                (of_dimension(buffer, Call::buffer_get_stride, 0) ^ 1);
  for (int dim = 1; dim < buffer.dimensions(); ++dim) {
    misfit = misfit | select(of_dimension(buffer, Call::buffer_get_extent, dim) > 1,
                             of_dimension(buffer, Call::buffer_get_stride, dim) % kQuad, 0);
  }
  return misfit == 0;
}

Expr Arguments::load(const Parameter& buffer, const std::vector<Expr>& indices) {
  const auto each = [&](Type type) {
    std::vector<Expr> lanes;
    lanes.reserve(indices.size());
    for (const Expr& index : indices) lanes.push_back(read(buffer, type, index));
    return lanes;
  };
  const bool is_vector = indices.size() > 1;
  Expr plain = joined_lanes(each(buffer.type()));
  if (is_vector) {
    plain = branch(is_whole(buffer, indices),
                   read(buffer, buffer.type().with_lanes(kQuad), Ramp::make(indices[0], 1, kQuad)),
                   plain);
  }
  if (!has_format(buffer)) return plain;

  std::vector<Expr> halves = each(UInt(16));
  const std::string name = unique_name('w');
  Expr word = make_zero(UInt(64));
  for (int lane = 0; lane < kQuad && is_vector; ++lane) {
    word = word | (cast<uint64_t>(halves[lane]) << (16 * lane));
    halves[lane] = cast<uint16_t>(Variable::make(UInt(64), name) >> (16 * lane));
  }
  for (Expr& half : halves) half = widened(half, format(buffer));
  Expr converted = joined_lanes(halves);
  if (is_vector) {
    word = branch(is_whole(buffer, indices), read(buffer, UInt(64), word_at(indices[0])), word);
    converted = Let::make(name, word, converted);
  }
  return branch(format(buffer) == HG_STORED_AS_COMPUTED, plain, converted);
}

Stmt Arguments::store(const Parameter& buffer, const std::vector<Expr>& indices,
                      const std::vector<Expr>& values) {
  const auto stores = [&](const std::vector<Expr>& lanes, const Expr& index, const Expr& whole) {
    std::vector<Stmt> each;
    each.reserve(lanes.size());
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      each.push_back(written(buffer, indices[lane], lanes[lane]));
    if (lanes.size() == 1) return each[0];
    return IfThenElse::make(is_whole(buffer, indices), written(buffer, index, whole),
                            Block::make(each));
  };
  Stmt plain = stores(values, Ramp::make(indices[0], 1, kQuad), joined_lanes(values));
  if (!has_format(buffer)) return plain;

  std::vector<Expr> halves;
  Expr word = make_zero(UInt(64));
  for (int lane = 0; lane < std::ssize(values); ++lane) {
    halves.push_back(Variable::make(UInt(16), unique_name('h')));
    word = word | (cast<uint64_t>(halves[lane]) << (16 * lane));
  }
  Stmt converted = stores(halves, word_at(indices[0]), word);
  for (size_t lane = 0; lane < values.size(); ++lane) {
    converted = LetStmt::make(halves[lane].as<Variable>()->name,
                              narrowed(values[lane], format(buffer)), converted);
  }
  return IfThenElse::make(format(buffer) == HG_STORED_AS_COMPUTED, plain, converted);
}

Stmt Arguments::with_facts(Stmt body) const {
  for (const auto& [name, parameter] : used_) {
    const Expr buffer = handle_of(parameter);
    const Expr type = Call::make(UInt(32), Call::buffer_get_type, {buffer}, Call::Extern);
    const Expr address = Call::make(UInt(64), Call::buffer_get_device, {buffer}, Call::Extern);
    const Expr last_byte = has_format(parameter)
                               ? select(type == HG_STORED_AS_COMPUTED, 4 * kQuad - 1, 2 * kQuad - 1)
                               : Expr(4 * kQuad - 1);
    body = LetStmt::make(name + ".whole", cast<int32_t>(is_always_whole(parameter)), body);
    body = LetStmt::make(name + ".format", cast<int32_t>(type), body);
    body = LetStmt::make(name + ".misaligned", cast<int32_t>(cast<uint8_t>(address)) & last_byte,
                         body);
  }
  return body;
}

}  // namespace halograd::internal::gpu
