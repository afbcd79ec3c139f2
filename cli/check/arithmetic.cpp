#include "cli/check/arithmetic.h"

#include <algorithm>
#include <cmath>

namespace halograd::check {
namespace {

using internal::ValueType;
using P = internal::Primitive;

constexpr double kLargestExactInteger = 0x1p53;

bool is_arithmetic(P primitive) { return primitive == P::Mul || primitive == P::Function; }

Cell truth(bool holds, bool doubtful) { return {holds ? 1.0 : 0.0, doubtful ? 1.0 : 0.0}; }

Cell select(const Cell& condition, const Cell& if_true, const Cell& if_false) {
  Cell chosen = condition.value != 0 ? if_true : if_false;
  const double gap = std::abs(if_true.value - if_false.value);
  if (condition.error > 0 && std::isfinite(gap))
    chosen.error = gap + if_true.error + if_false.error;
  chosen.taints |= condition.taints;
  return chosen;
}

/// Whether one side is a zero that rounded terms left, which a fused multiply-add would not leave.
bool cancelled(const Cell& a, const Cell& b) {
  return a.value == 0 && b.value == 0 && a.error + b.error > 0;
}

/// Whether rounding decides between NaN and the two infinities, as in infinity times nearly zero.
bool is_in_doubt(P primitive, const Cell& a, const Cell& b) {
  const auto may_be_zero = [](const Cell& cell) {
    return cell.error > 0 && std::abs(cell.value) <= cell.error;
  };
  const bool meets_zero =
      (std::isinf(a.value) && may_be_zero(b)) || (std::isinf(b.value) && may_be_zero(a));
  return a.is_any_non_finite() || b.is_any_non_finite() || (primitive == P::Mul && meets_zero);
}

}  // namespace

Cell CellArithmetic::rounded(double value, double inherited_error, double roundings) const {
  if (!std::isfinite(value)) return {value};
  // Zero times an error that has no bound.
  if (std::isnan(inherited_error)) return {value, INFINITY};
  return {value, inherited_error + roundings * unit_ * std::abs(value)};
}

Cell CellArithmetic::scalar(double value, ValueType type) const {
  if (type != ValueType::Real) return {value};
  return rounded(integral_ ? std::trunc(value) : value, 0);
}

int CellArithmetic::order(const Cell& a, const Cell& b) {
  const int sign = a.value < b.value ? -1 : a.value > b.value ? 1 : a.value == b.value ? 0 : 2;
  branches_ = (branches_ + sign + 2) * 0x100000001b3;
  return sign;
}

bool CellArithmetic::is_close(const Cell& a, const Cell& b) {
  return a.value != b.value && std::abs(a.value - b.value) <= a.error + b.error;
}

bool CellArithmetic::is_doubtful_tie(const Cell& a, const Cell& b) {
  return is_close(a, b) ||
         (a.value == b.value && a.error > 0 && b.error > 0 && a.lineage != b.lineage);
}

Cell CellArithmetic::real_map(P primitive, const Cell& a, const Cell& b) const {
  const double x = a.value;
  const double y = b.value;
  switch (primitive) {
    case P::Add:
      return rounded(x + y, a.error + b.error);
    case P::Sub:
      return rounded(x - y, a.error + b.error);
    case P::Neg:
      return {-x, a.error};
    case P::Mul:
      return rounded(x * y, std::abs(x) * b.error + std::abs(y) * a.error + a.error * b.error);
    case P::Div:
      if (integral_) return {y == 0 ? 0 : std::trunc(x / y)};
      return rounded(x / y, (a.error + std::abs(x / y) * b.error) / std::abs(y));
    default:
      throw Failure(std::string("the reference has no ") + internal::primitive_name(primitive));
  }
}

/// The operands' errors are carried over by trying both ends of their ranges.
Cell CellArithmetic::function(const internal::Node& node, const Cell& a, const Cell& b) {
  const internal::MathFunction& math = internal::math_function(node);
  const double value = math.exact(a.value, b.value);
  if (math.piece != nullptr) {
    branches_ = (branches_ + std::hash<double>()(math.piece(a.value, b.value))) * 0x100000001b3;
  }
  if (integral_) return {std::isfinite(value) ? std::trunc(value) : 0};
  if (math.carried_error != nullptr) {
    if (!std::isfinite(value) && a.is_any_non_finite()) return {value, INFINITY};
    return rounded(value, math.carried_error(a.value, a.error), math.roundings);
  }
  double spread = 0;
  for (const double sign : {-1.0, 1.0}) {
    for (const double moved : {math.exact(a.value + sign * a.error, b.value),
                               math.exact(a.value, b.value + sign * b.error)}) {
      if (moved == value || (std::isnan(moved) && std::isnan(value))) continue;
      spread = std::isfinite(moved - value) ? std::max(spread, std::abs(moved - value)) : INFINITY;
    }
  }
  if (!std::isfinite(value)) return {value, spread};
  return rounded(value, (node.args.size() > 1 ? 2 : 1) * spread, math.roundings);
}

Cell CellArithmetic::map(const internal::Node& node, ValueType operand_type,
                         const Operands& operands) {
  const Cell& a = operands[0];
  const Cell& b = operands[1];
  const bool doubtful = a.error > 0 || b.error > 0;
  Cell result;
  switch (node.primitive()) {
    case P::Select:
      return select(a, b, operands[2]);
    case P::Less:
      result = truth(order(a, b) < 0, is_close(a, b) || cancelled(a, b));
      break;
    case P::LessEqual:
      result = truth(order(a, b) <= 0, is_close(a, b) || cancelled(a, b));
      break;
    case P::Equal:
      result = truth(order(a, b) == 0, is_doubtful_tie(a, b));
      break;
    case P::And:
      result = truth(a.value != 0 && b.value != 0, doubtful);
      break;
    case P::Or:
      result = truth(a.value != 0 || b.value != 0, doubtful);
      break;
    case P::Not:
      result = truth(a.value == 0, doubtful);
      break;
    case P::Min:
    case P::Max: {
      const int sign = order(a, b);
      result = (sign < 0) == (node.primitive() == P::Min) ? a : b;
      if (sign == 0 || is_close(a, b)) result.error = std::max(a.error, b.error);
      if (sign == 2) result = {std::nan("")};
      break;
    }
    case P::Cast:
      result = node.type == ValueType::Boolean ? truth(order(a, {}) != 0, is_close(a, {}))
               : node.type == ValueType::Integer
                   ? Cell{std::trunc(a.value),
                          std::trunc(a.value + a.error) - std::trunc(a.value - a.error)}
                   : a;
      break;
    case P::Function:
      result = function(node, a, node.args.size() > 1 ? b : a);
      break;
    case P::Window:
      result = {a.value * operands[2].value - operands[3].value + b.value * operands[4].value};
      break;
    case P::Mod:
      result = {b.value == 0 ? 0 : a.value - b.value * std::floor(a.value / b.value)};
      break;
    default:
      if (operand_type != ValueType::Real && node.primitive() == P::Div) {
        result = {b.value == 0 ? 0 : std::floor(a.value / b.value)};
      } else {
        result = real_map(node.primitive(), a, b);
        if (operand_type != ValueType::Real && !doubtful) result.error = 0;
        if (!std::isfinite(result.value) && is_in_doubt(node.primitive(), a, b))
          result.error = INFINITY;
      }
  }
  result.taints = a.taints | b.taints;
  if (node.primitive() != P::Min && node.primitive() != P::Max) {
    result.descend_from(a);
    result.descend_from(b);
  }
  const bool is_whole = integral_ || node.type == ValueType::Integer;
  if (is_whole && is_arithmetic(node.primitive()) && std::abs(result.value) > kLargestExactInteger)
    result.taints |= kOutOfRange;
  return result;
}

[[gnu::flatten]] Cell CellArithmetic::sum_of_products(const internal::Node& product, const Cell* a,
                                                      const Sizes& a_offsets, const Cell* b,
                                                      const Sizes& b_offsets) {
  RunningSum sum;
  for (size_t at = 0; at < a_offsets.size(); ++at) {
    const Cell& x = a[a_offsets[at]];
    const Cell& y = b[b_offsets[at]];
    const Cell term = real_map(P::Mul, x, y);
    const bool is_usual = std::isfinite(term.value) && (x.taints | y.taints) == 0;
    sum.add(is_usual ? term : map(product, ValueType::Real, {x, y}));
  }
  return sum.total(unit_);
}

void RunningSum::add(const Cell& term) {
  // Knuth's two-sum keeps the reference's own error below that of an f64 kernel.
  const double next = sum_.value + term.value;
  const double taken = next - sum_.value;
  lost_ += (sum_.value - (next - taken)) + (term.value - taken);
  sum_.value = next;
  sum_.error += term.error;
  sum_.taints |= term.taints;
  sum_.descend_from(term);
  magnitude_ += std::abs(term.value);
  if (term.value == 0) return;
  if (terms_ == 0) first_ = term.value;
  ++terms_;
  if (term.value == first_) ++repeats_of_first_;
}

Cell RunningSum::total(double unit) const {
  Cell result = sum_;
  if (std::isfinite(result.value)) result.value += lost_;
  // Rounding errors add up like a random walk. The worst case, linear in the count, would hide a
  // missing term. But equal terms, as from an expanded tensor, all round the same way, and if all
  // are equal the second estimate is that worst case.
  const double roundings =
      std::max(std::sqrt(std::max(terms_ - 1, 0.0)), std::sqrt(terms_ * repeats_of_first_) / 4);
  if (std::isfinite(result.value)) {
    result.error += unit * roundings * magnitude_;
  } else if (!result.is_any_non_finite()) {
    result.error = 0;
  }
  return result;
}

}  // namespace halograd::check
