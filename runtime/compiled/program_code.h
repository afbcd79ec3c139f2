// A program as plain data: calls of ops on views of buffers, with sizes that are formulas.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "halograd/dtype.h"
#include "ops/ir/node.h"

namespace halograd::internal {

/// Its operands are earlier formulas. Doubles hold every size that fits in memory.
struct SizeFormula {
  enum class Kind : uint8_t {
    Constant,
    Symbol,
    Add,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Min,
    Max,
    Pow,
    Floor,
    Ceil,
    Trunc,
    Less,
    LessEqual,
    Equal,
  };
  Kind kind = Kind::Constant;
  double number = 0;  ///< Or that of the symbol.
  int a = kNone;
  int b = kNone;

  auto fields() { return std::tie(kind, number, a, b); }
};

std::vector<double> evaluate(std::span<const SizeFormula> formulas,
                             std::span<const int64_t> symbols);

/// Its sizes are formulas, which count elements.
struct ViewCode {
  int buffer = kNone;
  DType dtype = DType::F32;
  std::vector<int> shape;
  std::vector<int> strides;
  int offset = kNone;

  auto fields() { return std::tie(buffer, dtype, shape, strides, offset); }
};

struct NumberCode {
  enum class Kind : uint8_t { Integer, Real, Bool };
  Kind kind = Kind::Integer;
  int formula = kNone;
  int64_t integer = 0;  ///< It stands in for a formula, as a double cannot hold all of them.

  auto fields() { return std::tie(kind, formula, integer); }
};

struct ArgumentCode {
  bool given = false;
  std::vector<NumberCode> numbers;
  int view = kNone;
  int dtype = kNone;

  auto fields() { return std::tie(given, numbers, view, dtype); }
};

struct PlacedView {
  int slot = kNone;
  int view = kNone;

  auto fields() { return std::tie(slot, view); }
};

/// It acts as if it read all before it wrote anything.
struct CallCode {
  int op = kNone;  ///< kNone copies the one read to the one write.
  std::vector<ArgumentCode> arguments;
  std::vector<PlacedView> reads;  ///< Beside the arguments.
  std::vector<PlacedView> writes;
  bool is_vjp = false;
  std::string source;  ///< For errors.

  auto fields() { return std::tie(op, arguments, reads, writes, is_vjp, source); }
};

struct ProgramCode {
  std::vector<SizeFormula> formulas;
  std::vector<ViewCode> views;
  /// A view of all of each buffer that the caller gives. Those come first, and inputs before
  /// outputs.
  std::vector<int> ports;
  int inputs = 0;
  std::vector<int> temporaries;  ///< The bytes of each further buffer, as a formula.
  std::vector<CallCode> calls;

  auto fields() { return std::tie(formulas, views, ports, inputs, temporaries, calls); }
};

/// The views of a call: its arguments', its reads' and then its writes'.
std::vector<int> views_of(const CallCode& call);

}  // namespace halograd::internal
