// The nodes of an op's graph. The compiler builds them, and the runtime reads them from
// descriptors.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <tuple>
#include <variant>

#include "ops/ir/axis_set.h"
#include "ops/ir/math_functions.h"

namespace halograd::internal {

using NodeId = int;
constexpr int kNone = -1;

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
  Function,  ///< See ir::Map::function.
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

/// What a node computes. Its arguments are listed in brackets.
namespace ir {

struct Constant {
  double number = 0;
  auto fields() { return std::tie(number); }
};

/// A derivative known to vanish, so it absorbs infinity and NaN.
struct Zero {};

/// A number that the caller passes.
struct Attribute {
  /// The second entry of a pair, which falls back on a list's only entry, as ATen's int[2].
  static constexpr int kLastEntry = -1;
  int parameter = kNone;
  int entry = 0;
  auto fields() { return std::tie(parameter, entry); }
};

/// A fact about an argument, or about the dtype of the call if `parameter` is kNone.
struct Trait {
  enum class Of : uint8_t {
    Length,    ///< Its entries; 0 if it is absent.
    Rank,      ///< As it is passed, before any broadcasting.
    Category,  ///< 0 for bool, 1 for integers, 2 for floating point.
    DType,     ///< A number for each dtype.
    Bits,
    IsUnsigned,
    Epsilon,  ///< Of the type that it is computed in.
  };
  Of of = Of::Length;
  int parameter = kNone;
  auto fields() { return std::tie(of, parameter); }
};

/// The number of points along `over`.
struct Extent {};

/// The extent of one dimension of `over`, counted from the end if negative; 1 if there is none.
struct DimensionExtent {
  int dim = 0;
  auto fields() { return std::tie(dim); }
};

/// The number of dimensions in `over`.
struct Rank {};

/// Where the present block starts along the axis `over`. See Step::blocked.
struct BlockStart {};

/// The tensor in a slot. The slots of a kernel's graph are its buffers.
struct Load {
  int slot = kNone;
  auto fields() { return std::tie(slot); }
};

/// The position along `axes`.
struct Coordinate {};

/// (operands), point by point.
struct Map {
  Primitive primitive = Primitive::None;
  Math function = {};
  auto fields() { return std::tie(primitive, function); }
};

/// (terms), along `over`.
struct Reduce {
  Primitive fold = Primitive::None;
  auto fields() { return std::tie(fold); }
};

/// (source, an index for each axis in `over`, [fill]). It clamps if it has no fill.
struct Gather {};

/// (terms, an index for each axis in `over`). It folds from 0 for Add and from -1 for Max, and
/// drops terms whose index is out of range.
struct Scatter {
  Primitive fold = Primitive::None;
  auto fields() { return std::tie(fold); }
};

/// A Scatter of sums whose indices are affine, so that Halide's autodiff may invert them.
struct Adjoint {};

/// (terms): running sums along `over`.
struct Scan {
  bool reversed = false;
  auto fields() { return std::tie(reversed); }
};

/// (keys, descending): the positions in `over`, in stable order.
struct Sorted {
  int result_axis = kNone;
  auto fields() { return std::tie(result_axis); }
};

/// (x): `d(x)` inside a tangent rule.
struct Tangent {};

/// (y, cotangent of y, x): the gradient of x, which autodiff fills in.
struct Pullback {};

/// (operands, [seed]) of an algorithm in plain Halide.
struct Plain {
  enum class Gives : uint8_t { Result, Gradient, Tangent };
  int algorithm = kNone;
  Gives gives = Gives::Result;
  int operand = kNone;  ///< That of the gradient, or along which the tangent moves.
  auto fields() { return std::tie(algorithm, gives, operand); }
};

/// (x), as a node that can have a tangent rule of its own.
struct Identity {
  int serial = 0;
  auto fields() { return std::tie(serial); }
};

/// ([where it is used]): the result of a rule op.
struct RuleOp {
  int call = kNone;
  int shape_slot = kNone;
  auto fields() { return std::tie(call, shape_slot); }
};

/// (an initial value for each state, operands): one of the states after each step along `over`.
/// Nodes that differ only in `state` are siblings, and are computed together.
struct Recurrence {
  NodeId body = kNone;  ///< A Body. It is no argument, so no pass looks inside by accident.
  int state = 0;
  bool reversed = false;
  /// See LinearScan. Any other is an author's, which Definition::scans has at `scan`.
  bool is_linear = false;
  int scan = kNone;
  int call = kNone;  ///< The hidden op that computes a linear one at higher orders.
  auto fields() { return std::tie(body, state, reversed, is_linear, scan, call); }
};

/// (the next value of each state), as Maps of Arguments and of uniform nodes.
struct Body {};

/// In a Body: an argument of the Recurrence. An initial value stands for the previous state.
struct Argument {
  int index = 0;
  auto fields() { return std::tie(index); }
};

/// The previous state, while the body of scan() is being recorded.
struct Previous {
  int serial = 0;
  auto fields() { return std::tie(serial); }
};

/// Packs store a kind by its place here.
using Operation =
    std::variant<Constant, Zero, Attribute, Trait, Extent, DimensionExtent, Rank, BlockStart, Load,
                 Coordinate, Map, Reduce, Gather, Scatter, Adjoint, Scan, Sorted, Tangent, Pullback,
                 Plain, Identity, RuleOp, Recurrence, Body, Argument, Previous>;

}  // namespace ir

/// For the cases of a switch on Node::kind().
template <class Kind>
constexpr size_t kKind = ir::Operation(Kind{}).index();

struct Node {
  ir::Operation operation;
  ValueType type = ValueType::Real;
  AxisSet axes = 0;      ///< The axes along which the value varies.
  AxisSet over = 0;      ///< The axes along which the operation acts.
  bool uniform = false;  ///< Known from sizes and attributes alone; the runtime evaluates it.
  std::vector<NodeId> args;

  auto fields() { return std::tie(operation, type, axes, over, uniform, args); }

  [[nodiscard]] size_t kind() const { return operation.index(); }
  template <class... Kinds>
  [[nodiscard]] bool is() const {
    const size_t own = kind();
    return ((own == kKind<Kinds>) || ...);
  }
  template <class Kind>
  [[nodiscard]] Kind as() const {
    return std::get<Kind>(operation);
  }

  /// What a Map applies, or a Reduce or a Scatter folds with. None for all others.
  [[nodiscard]] Primitive primitive() const {
    if (is<ir::Map>()) return as<ir::Map>().primitive;
    if (is<ir::Reduce>()) return as<ir::Reduce>().fold;
    return is<ir::Scatter>() ? as<ir::Scatter>().fold : Primitive::None;
  }
};

/// What NaN and the floats beyond int64 convert to, with their sign. Unlike the ends of int64, its
/// small multiples do not wrap around to small numbers.
constexpr int64_t kFarInteger = INT64_MAX - (int64_t{1} << 39) + 1;

inline bool is_map(const Node& node, Primitive primitive) {
  return node.is<ir::Map>() && node.primitive() == primitive;
}

inline bool is_function(const Node& node, Math function) {
  return is_map(node, Primitive::Function) && node.as<ir::Map>().function == function;
}

inline const MathFunction& math_function(const Node& node) {
  return math_function(node.as<ir::Map>().function);
}

inline bool is_reduce(const Node& node) { return node.is<ir::Reduce>(); }

inline bool is_constant(const Node& node, double number) {
  return node.is<ir::Constant>() && node.as<ir::Constant>().number == number;
}

/// Whether it is 0, or false.
inline bool is_nothing(const Node& node) { return node.is<ir::Zero>() || is_constant(node, 0); }

inline bool has_no_registered_op(const Node& node) {
  if (node.is<ir::Recurrence>()) return node.as<ir::Recurrence>().call == kNone;
  return node.is<ir::Plain>() || node.primitive() == Primitive::AtMax;
}

inline bool is_authors_scan(const Node& node) {
  return node.is<ir::Recurrence>() && !node.as<ir::Recurrence>().is_linear;
}

/// The Recurrence `node`, but for another of its states.
inline Node sibling(Node node, size_t state) {
  std::get<ir::Recurrence>(node.operation).state = static_cast<int>(state);
  return node;
}

/// The axis and index pairs of a Gather, a Scatter or an Adjoint.
inline std::map<int, NodeId> indices_of(const Node& node) {
  std::map<int, NodeId> indices;
  size_t arg = 1;
  for (const int axis : members(node.over)) indices[axis] = node.args[arg++];
  return indices;
}

inline NodeId gather_fill(const Node& gather) {
  return gather.args.size() > members(gather.over).size() + 1 ? gather.args.back() : kNone;
}

constexpr const char* primitive_name(Primitive primitive) {
  constexpr std::array kNames = {"none", "add", "sub",      "mul",  "div",    "mod",   "neg",
                                 "min",  "max", "function", "lt",   "le",     "eq",    "and",
                                 "or",   "not", "select",   "cast", "window", "at_max"};
  static_assert(kNames.size() == static_cast<size_t>(Primitive::AtMax) + 1);
  return kNames.at(static_cast<size_t>(primitive));
}

}  // namespace halograd::internal
