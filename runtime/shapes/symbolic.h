// Arithmetic on Sym. Integers are polynomials over atoms, so that equal sizes look equal.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "halograd/sym.h"
#include "ops/ir/node.h"

namespace halograd::internal {

/// What polynomials cannot express, such as (H - 1) // 2.
struct Formula {
  const char* operation;  ///< The name of a Primitive or a math function, or one of those below.
  std::vector<Sym> operands;
};
constexpr const char* kFloorDivision = "floor_div";
constexpr const char* kNonzero = "nonzero";

/// Atoms with the same text are the same.
struct Atom {
  bool operator==(const Atom& other) const { return text == other.text; }
  auto operator<=>(const Atom& other) const { return text <=> other.text; }

  std::string text;
  std::shared_ptr<const Formula> formula;  ///< Null for a symbol.
};

struct Polynomial {
  std::map<std::vector<Atom>, int64_t> terms;  ///< Sorted atoms, and their coefficient.
};

/// Products of sums and nested choices grow exponentially, so an expression has a largest size.
struct ExpressionTooLarge : Error {
  static constexpr size_t kMostTerms = 2048;
  static constexpr size_t kLongestAtom = size_t{1} << 16;

  ExpressionTooLarge()
      : Error(ErrorKind::Unsupported,
              "an expression has more than 2048 terms or 65536 characters") {}
};

/// Applies a primitive whose result has `type`. Throws std::overflow_error and ExpressionTooLarge.
Sym apply(Primitive primitive, ValueType type, std::span<const Sym> args);

inline Sym apply(Primitive primitive, const Sym& a, const Sym& b) {
  return apply(primitive, ValueType::Integer, std::array{a, b});
}

/// `name` must outlive the result.
Sym function_call(const char* name, std::span<const Sym> args);

bool is_unknown(const Sym& value);

}  // namespace halograd::internal
