// Arithmetic on Sym. Integers are polynomials over atoms, so that equal sizes look equal.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "halograd/internal/node.h"
#include "halograd/sym.h"

namespace halograd::internal {

/// An atom is a symbol, or the text of what polynomials cannot express, such as "((H - 1) // 2)".
struct Polynomial {
  std::map<std::vector<std::string>, int64_t> terms;  ///< Sorted atoms, and their coefficient.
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

/// An expression that is only ever printed and compared.
Sym opaque(const std::string& text);

bool is_unknown(const Sym& value);

}  // namespace halograd::internal
