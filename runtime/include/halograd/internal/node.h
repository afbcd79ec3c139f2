// The expression graph that ops are written in. Internal: it may change in any release.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

namespace halograd::internal {

using NodeId = int;
constexpr int kNone = -1;

/// One bit for each axis of an op, or for each loop of a kernel.
using AxisSet = uint64_t;
constexpr int kMaxAxes = 64;

constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << axis; }
constexpr bool contains(AxisSet set, int axis) { return (set & axis_bit(axis)) != 0; }
constexpr bool is_subset(AxisSet part, AxisSet whole) { return (part & ~whole) == 0; }

inline std::vector<int> members(AxisSet set) {
  std::vector<int> axes;
  for (int axis = 0; set != 0; ++axis, set >>= 1) {
    if ((set & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

/// `Real` is the op's element type: f32, f64, or int64 in the kernels for integer tensors.
enum class ValueType : uint8_t { Real, Integer, Boolean };

enum class Primitive : uint8_t {
  None,
  Add,
  Sub,
  Mul,
  Div,  ///< Rounds down for Integer.
  Mod,
  Neg,
  Min,
  Max,
  Exp,
  Log,
  Sqrt,
  Rsqrt,
  Function,  ///< Entry `element` of math_functions.h.
  Less,
  LessEqual,
  Equal,
  And,
  Or,
  Not,
  Select,
  Cast,
  Window,  ///< (position, tap, stride, padding, dilation): the input coordinate under a tap.
  AtMax,   ///< Reduces (key, payload) to the payload at the first maximum, or at the last NaN.
};

enum class NodeKind : uint8_t {
  Constant,   ///< `number`.
  Zero,       ///< A derivative known to vanish, so it absorbs infinity and NaN.
  Attribute,  ///< Entry `element` of parameter `index`.
  Length,     ///< Entries in parameter `index`; 0 if it is absent.
  /// Number of points along the axes `over`. If `element` is not 0, the extent of just one of their
  /// dimensions, counted from 1 or from -1.
  Extent,
  Category,    ///< Of the call's dtype: 0 for bool, 1 for integers, 2 for floating point.
  BlockStart,  ///< Where the block that a blocked program is at starts along the axis `over`.
  Rank,        ///< Number of dimensions in the axes `over`.
  Load,        ///< The tensor in slot `index`.
  Coordinate,  ///< The position along `axes`.
  Map,         ///< `primitive` applied point by point.
  Reduce,      ///< `primitive` folded along `over`.
  Gather,      ///< (source, an index for each axis in `over`, [fill]). Clamps if it has no fill.
  /// (terms, an index for each axis in `over`): the transpose of a Gather, which drops terms whose
  /// index is out of range. Halide's autodiff derives it if `primitive` is None. Otherwise it is a
  /// scatter that folds with `primitive`, from 0 for Add and from -1 for Max.
  Adjoint,
  Scan,      ///< Running sums along `over`, from its far end if `element` is 1.
  Sorted,    ///< (keys, descending): along axis `index`, the positions in `over` in stable order.
  Tangent,   ///< `d(x)` inside a tangent rule.
  Pullback,  ///< (y, cotangent of y, x): the gradient of x, which autodiff fills in.
  /// (operands, [seed]) of algorithm `index` in plain Halide. `element` is 0 for its result, 1 + i
  /// for the gradient of operand i, and -1 - i for the result's tangent along operand i.
  Plain,
  Epsilon,       ///< Of the type that the call is computed in.
  Is16BitFloat,  ///< Whether the call's dtype is f16 or bf16.
  Identity,      ///< Its argument, as a node that can have a tangent rule of its own.
  /// ([where it is used]): the result of the rule op that call `element` names, which has the shape
  /// of slot `index`.
  RuleOp,
};

struct Node {
  NodeKind kind = NodeKind::Constant;
  ValueType type = ValueType::Real;
  Primitive primitive = Primitive::None;
  AxisSet axes = 0;  ///< The axes along which the value varies.
  AxisSet over = 0;
  int index = kNone;
  int element = 0;
  double number = 0;
  bool uniform = false;  ///< Known from sizes and attributes alone; the runtime evaluates it.
  std::vector<NodeId> args;

  auto fields() {
    return std::tie(kind, type, primitive, axes, over, index, element, number, uniform, args);
  }
};

/// The `element` of an Attribute entry that falls back on a list's only entry, as ATen's int[2].
constexpr int kSecondOfPair = -1;

/// What NaN and the floats beyond int64 convert to, with their sign. Unlike the ends of int64, its
/// small multiples do not wrap around to small numbers.
constexpr int64_t kFarInteger = INT64_MAX - (int64_t{1} << 39) + 1;

/// Whether it is 0, or false.
inline bool is_nothing(const Node& node) {
  return node.kind == NodeKind::Zero || (node.kind == NodeKind::Constant && node.number == 0);
}

inline bool is_scatter(const Node& node) {
  return node.kind == NodeKind::Adjoint && node.primitive != Primitive::None;
}

inline bool has_no_registered_op(const Node& node) {
  return node.kind == NodeKind::Plain || node.kind == NodeKind::Sorted ||
         node.primitive == Primitive::AtMax;
}

inline NodeId gather_fill(const Node& gather) {
  return gather.args.size() > members(gather.over).size() + 1 ? gather.args.back() : kNone;
}

constexpr const char* primitive_name(Primitive primitive) {
  constexpr std::array kNames = {"none",  "add",      "sub",    "mul",  "div",    "mod",
                                 "neg",   "min",      "max",    "exp",  "log",    "sqrt",
                                 "rsqrt", "function", "lt",     "le",   "eq",     "and",
                                 "or",    "not",      "select", "cast", "window", "at_max"};
  static_assert(kNames.size() == static_cast<size_t>(Primitive::AtMax) + 1);
  return kNames.at(static_cast<size_t>(primitive));
}

}  // namespace halograd::internal
