// Format 4 of packs tags fields by their order and stores enumerators by their numbers. If this
// test fails, packs that users have built would be misread. Either may be added at the end.
#include <catch2/catch_test_macros.hpp>

#include "halograd/internal/pack.h"
#include "ops/ir/descriptor.h"
#include "ops/ir/serialize.h"
#include "ops/ir/shape_class.h"

namespace halograd::internal {
namespace {

/// How serialize.h stores a T: i for an int, u for another whole number, d for a double, s for a
/// struct, and * before the entries of a list.
template <class T>
std::string encoding() {
  if constexpr (requires { typename T::value_type; }) {
    return "*" + encoding<typename T::value_type>();
  } else {
    return std::is_same_v<T, int>      ? "i"
           : std::is_same_v<T, double> ? "d"
           : std::is_class_v<T>        ? "s"
                                       : "u";
  }
}

template <class... T>
std::string encodings(const std::tuple<T&...>& /*fields*/) {
  return (encoding<T>() + ...);
}

template <class... T>
std::vector<const void*> addresses(const std::tuple<T&...>& fields) {
  return std::apply([](T&... field) { return std::vector<const void*>{&field...}; }, fields);
}

template <class Enum>
bool count_from_zero(std::initializer_list<Enum> enumerators) {
  int next = 0;
  return std::ranges::all_of(enumerators,
                             [&](Enum each) { return static_cast<int>(each) == next++; });
}

#define CHECK_FIELDS(Struct, stored_as, ...)                       \
  do {                                                             \
    struct : Struct {                                              \
      auto frozen() { return std::tie(__VA_ARGS__); }              \
    } value;                                                       \
    CHECK(addresses(value.fields()) == addresses(value.frozen())); \
    CHECK(encodings(value.fields()) == (stored_as));               \
  } while (false)

#define CHECK_ENUMERATORS(Enum, ...)       \
  do {                                     \
    using enum Enum;                       \
    CHECK(count_from_zero({__VA_ARGS__})); \
  } while (false)

TEST_CASE("descriptors have the fields of format 4") {
  CHECK_FIELDS(OpDescriptor, "*u*s*i*suuu*uuu**uuu", name, parameters, selectors, variants,
               integers, floats, promotes, arithmetics, vjp, jvp, serves, is_rule_op, aten_strides);
  CHECK_FIELDS(Parameter, "*uuuuu*d**d**uuuu", name, kind, list, optional, has_default,
               default_value, examples, words, promotes, truncates, seed);
  CHECK_FIELDS(Variant, "*i*s*s*s*s*s*s*s*s*s*s*su*s*s", selection, axes, nodes, slots,
               requirements, index_checks, calls, rules, check, forward, vjp, jvp, integer_result,
               aten_requirements, residuals);
  CHECK_FIELDS(Residual, "ii", slot, when);
  CHECK_FIELDS(AxisInfo, "*uiiiiiiiiiuui", name, min_rank, max_rank, extent, sized_by, rank_of,
               whole, picked_by, picked, pickers, inserted, rank_is_limit, stretch);
  CHECK_FIELDS(Node, "suuuu*i", operation, type, axes, over, uniform, args);
  CHECK_FIELDS(ir::Constant, "d", number);
  CHECK_FIELDS(ir::Attribute, "ii", parameter, entry);
  CHECK_FIELDS(ir::Trait, "ui", of, parameter);
  CHECK_FIELDS(ir::Map, "uu", primitive, function);
  CHECK_FIELDS(ir::Plain, "iui", algorithm, gives, operand);
  CHECK_FIELDS(ir::Recurrence, "iiuuii", body, state, reversed, is_linear, scan, call);
  CHECK_FIELDS(ir::RuleOp, "ii", call, shape_slot);
  CHECK_FIELDS(Slot, "*uuu*siiiiiiiduuuuuusiusu", name, role, type, shape, parameter, origin,
               layout_like, dtype_like, joined_along, value, present, fill, broadcasts,
               differentiable, may_be_wider, converts, may_be_int32, may_be_bytes, samples,
               restated, bytes, overwrite, is_frozen);
  CHECK_FIELDS(Overwrite, "iii", base, terms, last_writer);
  CHECK_FIELDS(Samples, "ddi", low, high, index_limit);
  CHECK_FIELDS(Term, "u*ii", kind, axes, keep_dims);
  CHECK_FIELDS(Requirement, "i*u*u*iuu", condition, argument, message, values, is_limit, is_range);
  CHECK_FIELDS(IndexCheck, "ii*u*uiu", slot, limit, argument, message, when, wraps);
  CHECK_FIELDS(RuleCall, "*u*s", op, args);
  CHECK_FIELDS(Rule, "is", slot, value);
  CHECK_FIELDS(RuleValue, "uiiu*ii", kind, index, output, transposed, numbers, length);
  CHECK_FIELDS(Step, "*i*i*siuis*s*siii", reads, writes, forms, sorts, blocked, pieces, mask,
               repair, alarm, phase, blocks_of, base);
  CHECK_FIELDS(Mask, "iiiu", row, column, condition, masked);
  CHECK_FIELDS(Kernel, "*u*s*i*siu*iiu*siuuuu", pattern, loops, scalars, buffers, lead, in_place,
               entries, when, may_decline, strided_axes, lookups, updates, aligns, is_optional,
               paired);
  CHECK_FIELDS(Loop, "uui", axes, ordered, fixed);
  CHECK_FIELDS(Buffer, "i*uuuuuuuu", slot, dims, inner_stride, written, takes_16_bits, takes_bytes,
               takes_narrow_integers, holds_pairs, is_kept);
  CHECK_FIELDS(StridedAxis, "iii", axis, looped, step);
}

TEST_CASE("a struct may gain fields") {
  struct Later : StridedAxis {
    std::string added = "by default";
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it stands for a later release.
    auto fields() { return std::tuple_cat(StridedAxis::fields(), std::tie(added)); }
  };
  CHECK(serialize(StridedAxis{.looped = 2}) == std::string("\2\1\3\0", 4));

  std::vector<StridedAxis> earlier;
  const std::string of_later = serialize(std::vector<Later>{{{.axis = 4}, "new"}, {{.step = 5}}});
  Reader(of_later).read(earlier);
  REQUIRE(earlier.size() == 2);
  CHECK(earlier[0].fields() == std::tuple(4, kNone, kNone));
  CHECK(earlier[1].fields() == std::tuple(kNone, kNone, 5));

  Later later;
  const std::string of_earlier = serialize(earlier[0]);
  Reader(of_earlier).read(later);
  CHECK(later.fields() == std::tuple(4, kNone, kNone, "by default"));
}

TEST_CASE("enumerators have the numbers of format 4") {
  CHECK_ENUMERATORS(ParameterKind, Tensor, Integer, Integers, Real, Flag, DType);
  CHECK_ENUMERATORS(Term::Kind, Axes, Product, Replaced, Ones);
  CHECK_ENUMERATORS(Role, Input, State, Output, NewState, Cotangent, Gradient, Tangent,
                    OutputTangent, Temporary);
  CHECK_ENUMERATORS(InnerStride, Any, Unit, UnitOrSplat);
  CHECK_ENUMERATORS(Arithmetic, F32, F64, I64);
  CHECK_ENUMERATORS(ShapeClass, Any, Small, Narrow, Skinny, Large);
  CHECK_ENUMERATORS(RuleValue::Kind, None, Parameter, Slot, Result, Numbers);
  CHECK_ENUMERATORS(Bytes, No, Signed, Unsigned);
  CHECK_ENUMERATORS(IntegerResult, Same, Int64, Float32);
  CHECK_ENUMERATORS(Source, None, Derived, Halide, Explicit, Composite);
  CHECK_ENUMERATORS(Integers, None, Int64, All, AllAndBool);
  CHECK_ENUMERATORS(ValueType, Real, Integer, Boolean);
  CHECK_ENUMERATORS(Primitive, None, Add, Sub, Mul, Div, Mod, Neg, Min, Max, Function, Less,
                    LessEqual, Equal, And, Or, Not, Select, Cast, Window, AtMax);
  CHECK_ENUMERATORS(Strides, AsDefined, RowMajor, ChannelsLast, Elementwise, ElementwiseReversed,
                    LikeFirst, LikeSecond, Image, Convolution, Padded, Stacked, Indexed, Unstated);
  CHECK_ENUMERATORS(ir::Trait::Of, Length, Rank, Category, DType, Bits, IsUnsigned, Epsilon);
  CHECK_ENUMERATORS(ir::Plain::Gives, Result, Gradient, Tangent);
  CHECK_ENUMERATORS(Math, exp, log, sqrt, rsqrt, sin, cos, tan, asin, acos, atan, atan2, sinh, cosh,
                    tanh, asinh, acosh, atanh, erf, sigmoid, expm1, log1p, log2, log10, pow,
                    scalar_pow, abs, copysign, floor, ceil, round, trunc, fmod, remainder,
                    floor_divide, bitwise_and, bitwise_or, bitwise_xor, uniform);
  using namespace ir;
  CHECK(count_from_zero({kKind<Constant>,     kKind<Zero>,       kKind<Attribute>,
                         kKind<Trait>,        kKind<Extent>,     kKind<DimensionExtent>,
                         kKind<Rank>,         kKind<BlockStart>, kKind<Load>,
                         kKind<Coordinate>,   kKind<Map>,        kKind<Reduce>,
                         kKind<Gather>,       kKind<Scatter>,    kKind<Adjoint>,
                         kKind<Scan>,         kKind<Sorted>,     kKind<Tangent>,
                         kKind<Pullback>,     kKind<Plain>,      kKind<Identity>,
                         kKind<RuleOp>,       kKind<Recurrence>, kKind<Body>,
                         kKind<ir::Argument>, kKind<Previous>}));
}

TEST_CASE("the constants that kernels are compiled with are those of format 4") {
  CHECK(count_from_zero({HG_ISA_BASELINE, HG_ISA_AVX2, HG_ISA_AVX512, HG_ISA_COUNT}));
  CHECK(count_from_zero({HG_PACK_CPU, HG_PACK_CUDA, HG_PACK_OPENCL}));
  CHECK(count_from_zero({HG_STORED_AS_COMPUTED, HG_STORED_F16, HG_STORED_BF16, HG_STORED_BOOL,
                         HG_STORED_U8, HG_STORED_I8, HG_STORED_I16, HG_STORED_I32}));
  CHECK(kArithmetics == 3);
  CHECK(kSplatLength >= 64);
  CHECK(kDeclined == 1);
  CHECK(ir::Attribute::kLastEntry == -1);
}

}  // namespace
}  // namespace halograd::internal
