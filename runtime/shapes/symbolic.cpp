#include "runtime/shapes/symbolic.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "runtime/base/errors.h"

namespace halograd {
namespace internal {
namespace {

using P = Primitive;

int64_t checked(P primitive, int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflow = primitive == P::Add   ? __builtin_add_overflow(a, b, &result)
                        : primitive == P::Sub ? __builtin_sub_overflow(a, b, &result)
                                              : __builtin_mul_overflow(a, b, &result);
  if (overflow) throw std::overflow_error("overflow");
  return result;
}

/// As in Halide, division rounds down and dividing by zero gives 0. A requirement reports the zero.
int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return checked(P::Mul, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class T>
std::optional<Sym> fold_common(P primitive, T a, T b) {
  switch (primitive) {
    case P::Min:
      return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression): NaN wins.
    case P::Max:
      return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
    case P::Less:
      return a < b;
    case P::LessEqual:
      return a <= b;
    case P::Equal:
      return a == b;
    default:
      return {};
  }
}

Sym fold_integers(P primitive, int64_t a, int64_t b) {
  if (const auto common = fold_common(primitive, a, b)) return *common;
  switch (primitive) {
    case P::Div:
      return floor_div(a, b);
    case P::Mod:
      return b == 0 ? 0 : checked(P::Sub, a, checked(P::Mul, floor_div(a, b), b));
    case P::Neg:
      return checked(P::Sub, 0, a);
    case P::And:
      return a != 0 && b != 0;
    case P::Or:
      return a != 0 || b != 0;
    case P::Not:
      return a == 0;
    default:
      return checked(primitive, a, b);
  }
}

Sym fold_reals(P primitive, double a, double b) {
  if (const auto common = fold_common(primitive, a, b)) return *common;
  switch (primitive) {
    case P::Add:
      return a + b;
    case P::Sub:
      return a - b;
    case P::Mul:
      return a * b;
    case P::Div:
      return a / b;
    default:
      return -a;
  }
}

Sym fold_cast(ValueType type, const Sym& value) {
  if (type == ValueType::Boolean) return value.real() != 0;
  return type == ValueType::Real ? Sym(value.real()) : Sym(value.integer());
}

bool is_symbol(const Atom& atom) { return atom.formula == nullptr && atom.text[0] != '?'; }

Sym as_sym(Atom atom) {
  if (atom.text.size() > ExpressionTooLarge::kLongestAtom) throw ExpressionTooLarge();
  Polynomial polynomial;
  polynomial.terms[{std::move(atom)}] = 1;
  return Sym(std::move(polynomial));
}

Sym formula(std::string text, const char* operation, std::span<const Sym> args) {
  return as_sym(
      {std::move(text), std::make_shared<Formula>(Formula{operation, {args.begin(), args.end()}})});
}

std::string polynomial_text(const Polynomial& polynomial) {
  std::string text;
  const auto append = [&](const std::vector<Atom>& atoms, int64_t coefficient) {
    const std::string digits = std::to_string(coefficient);
    std::string term = digits.substr(coefficient < 0 ? 1 : 0);
    if (term == "1" && !atoms.empty()) term.clear();
    for (const Atom& atom : atoms) term += (term.empty() ? "" : "*") + atom.text;
    if (coefficient < 0) term.insert(0, text.empty() ? "-" : " - ");
    text += (coefficient > 0 && !text.empty() ? " + " : "") + term;
  };
  for (const bool positive : {true, false}) {
    for (const auto& [atoms, coefficient] : polynomial.terms) {
      if (!atoms.empty() && (coefficient > 0) == positive) append(atoms, coefficient);
    }
  }
  if (polynomial.terms.contains({})) append({}, polynomial.terms.at({}));
  return text;
}

/// Unlike text(), it keeps unknowns apart.
std::string exact_text(const Sym& value) {
  return value.is_constant() ? value.text() : polynomial_text(value.polynomial());
}

std::string operand_text(const Sym& value) {
  if (value.is_constant()) return value.text();
  const auto terms = value.polynomial().terms;
  const bool bare =
      terms.size() == 1 && terms.begin()->first.size() == 1 && terms.begin()->second == 1;
  return bare ? exact_text(value) : "(" + exact_text(value) + ")";
}

Sym written_out(P primitive, ValueType type, std::span<const Sym> args) {
  static const std::map<P, std::string> kInfix = {
      {P::Add, "+"},  {P::Sub, "-"},        {P::Mul, "*"},    {P::Div, "/"},   {P::Mod, "%"},
      {P::Less, "<"}, {P::LessEqual, "<="}, {P::Equal, "=="}, {P::And, "and"}, {P::Or, "or"}};
  const bool floors = primitive == P::Div && type == ValueType::Integer;
  const char* name = floors ? kFloorDivision : primitive_name(primitive);
  std::string text;
  if (const auto infix = kInfix.find(primitive); infix != kInfix.end()) {
    text =
        operand_text(args[0]) + " " + (floors ? "//" : infix->second) + " " + operand_text(args[1]);
  } else if (primitive == P::Not || primitive == P::Neg) {
    text = (primitive == P::Not ? "not " : "-") + operand_text(args[0]);
  } else if (primitive == P::Select) {
    text = exact_text(args[1]) + " if " + operand_text(args[0]) + " else " + exact_text(args[2]);
  } else {
    return function_call(name, args);
  }
  return formula("(" + text + ")", name, args);
}

Sym combine(P primitive, const Sym& a, const Sym& b) {
  Polynomial result = primitive == P::Mul ? Polynomial{} : a.polynomial();
  for (const auto& [atoms, coefficient] : b.polynomial().terms) {
    if (primitive != P::Mul) {
      result.terms[atoms] = checked(primitive, result.terms[atoms], coefficient);
      continue;
    }
    for (const auto& [other_atoms, other] : a.polynomial().terms) {
      std::vector<Atom> product;
      std::merge(atoms.begin(), atoms.end(), other_atoms.begin(), other_atoms.end(),
                 std::back_inserter(product));
      result.terms[product] =
          checked(P::Add, result.terms[product], checked(P::Mul, coefficient, other));
    }
    if (result.terms.size() > ExpressionTooLarge::kMostTerms) break;
  }
  if (result.terms.size() > ExpressionTooLarge::kMostTerms) throw ExpressionTooLarge();
  return Sym(std::move(result));
}

/// The quotient and the remainder, if the divisor is a number that divides all but the constant.
std::optional<Sym> divide(P primitive, const Sym& a, const Sym& b) {
  if (!b.is_constant() || b.integer() <= 0) return {};
  Polynomial quotient;
  for (const auto& [atoms, coefficient] : a.polynomial().terms) {
    if (!atoms.empty() && coefficient % b.integer() != 0) return {};
    quotient.terms[atoms] = floor_div(coefficient, b.integer());
  }
  const Sym whole(std::move(quotient));
  return primitive == P::Div ? whole : combine(P::Sub, a, combine(P::Mul, whole, b));
}

/// Whether a <= b for all sizes.
bool never_exceeds(const Sym& a, const Sym& b) {
  const auto terms = combine(P::Sub, b, a).polynomial().terms;
  return std::all_of(terms.begin(), terms.end(), [](const auto& term) {
    return term.second >= 0 && std::all_of(term.first.begin(), term.first.end(), is_symbol);
  });
}

std::optional<Sym> simplify_integers(P primitive, const Sym& a, const Sym& b) {
  const auto below = [](const Sym& x, const Sym& y) {
    return never_exceeds(combine(P::Add, x, 1), y);
  };
  const auto either = [](bool first, const Sym& if_first, bool second,
                         const Sym& if_second) -> std::optional<Sym> {
    if (!first && !second) return {};
    return first ? if_first : if_second;
  };
  switch (primitive) {
    case P::Add:
    case P::Sub:
    case P::Mul:
      return combine(primitive, a, b);
    case P::Neg:
      return combine(P::Sub, 0, a);
    case P::Div:
    case P::Mod:
      return divide(primitive, a, b);
    case P::Min:
      return either(never_exceeds(a, b), a, never_exceeds(b, a), b);
    case P::Max:
      return either(never_exceeds(a, b), b, never_exceeds(b, a), a);
    case P::Less:
      return either(below(a, b), true, never_exceeds(b, a), false);
    case P::LessEqual:
      return either(never_exceeds(a, b), true, below(b, a), false);
    case P::Equal:
      return either(a == b, true, below(a, b) || below(b, a), false);
    case P::And:
    case P::Or: {
      const Sym decisive = primitive == P::Or;
      return either(a.is_constant(), a == decisive ? a : b, b.is_constant(), b == decisive ? b : a);
    }
    default:
      return {};
  }
}

}  // namespace

Sym function_call(const char* name, std::span<const Sym> args) {
  const std::string list = bracketed(args, exact_text, ", ");
  return formula(name + ("(" + list.substr(1, list.size() - 2) + ")"), name, args);
}

bool is_unknown(const Sym& value) { return !value.is_constant() && value.text() == "?"; }

Sym apply(Primitive primitive, ValueType type, std::span<const Sym> args) {
  const Sym& a = args.front();
  const Sym& b = args.back();
  if (primitive == P::Select) {
    if (a.is_constant()) return a.integer() != 0 ? args[1] : b;
    return args[1] == b ? b : written_out(primitive, type, args);
  }
  if (primitive == P::Cast) {
    if (a.is_constant()) return fold_cast(type, a);
    return type == ValueType::Boolean ? formula("(" + operand_text(a) + " != 0)", kNonzero, args)
                                      : a;
  }
  const bool reals = type == ValueType::Real || a.is_real() || b.is_real();
  if (a.is_constant() && b.is_constant()) {
    return reals ? fold_reals(primitive, a.real(), b.real())
                 : fold_integers(primitive, a.integer(), b.integer());
  }
  if (!reals) {
    if (const auto simpler = simplify_integers(primitive, a, b)) return *simpler;
  }
  return written_out(primitive, type, args);
}

}  // namespace internal

Sym::Sym(internal::Polynomial terms) {
  std::erase_if(terms.terms, [](const auto& term) { return term.second == 0; });
  if (terms.terms.size() == terms.terms.count({})) {
    integer_ = terms.terms.empty() ? 0 : terms.terms.begin()->second;
  } else {
    terms_ = std::make_shared<const internal::Polynomial>(std::move(terms));
  }
}

Sym Sym::symbol(const std::string& name) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  constexpr size_t kLongestName = 256;
  if (name.size() > kLongestName)
    internal::fail("symbol", "name", "is longer than 256 characters", ErrorKind::Unsupported);
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::all_of(name.begin(), name.end(), in_name)) {
    internal::fail("symbol", "name", "'" + name + "' is not a name");
  }
  return internal::as_sym({name});
}

Sym Sym::unknown() {
  static std::atomic<uint64_t> count{0};
  return internal::as_sym({"?" + std::to_string(++count)});
}

internal::Polynomial Sym::polynomial() const {
  if (terms_ != nullptr) return *terms_;
  internal::Polynomial constant;
  constant.terms[{}] = integer();
  return constant;
}

int64_t Sym::integer() const {
  if (!is_constant()) throw Error(ErrorKind::InvalidArgument, text() + " is not a number");
  if (!is_real_) return integer_;
  if (!(std::abs(real_) < 0x1p63))
    throw Error(ErrorKind::InvalidArgument, text() + " is no integer");
  return static_cast<int64_t>(real_);
}

double Sym::real() const { return is_real_ ? real_ : static_cast<double>(integer()); }

std::string Sym::text() const {
  if (is_real_) {
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.begin(), digits.end(), real_).ptr};
  }
  if (is_constant()) return std::to_string(integer_);
  const std::string full = internal::polynomial_text(*terms_);
  if (full.find('?') != std::string::npos) return "?";
  const bool wrapped = terms_->terms.size() == 1 &&
                       terms_->terms.begin()->first == std::vector{internal::Atom{full}} &&
                       full.front() == '(';
  return wrapped ? full.substr(1, full.size() - 2) : full;
}

bool Sym::operator==(const Sym& other) const {
  if (!is_constant() || !other.is_constant()) {
    return !is_constant() && !other.is_constant() && terms_->terms == other.terms_->terms;
  }
  return is_real_ || other.is_real_ ? real() == other.real() : integer_ == other.integer_;
}

std::string TensorSpec::text() const {
  return dtype_name(dtype) +
         internal::bracketed(shape, [](const Sym& extent) { return extent.text(); });
}

}  // namespace halograd
