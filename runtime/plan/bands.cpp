#include "runtime/plan/bands.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace halograd::internal {
namespace {

using P = Primitive;

/// Both ends belong to it. A truth is 0 or 1.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  [[nodiscard]] bool is_finite() const { return std::isfinite(low) && std::isfinite(high); }
};

Interval truth(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

Interval hull(std::initializer_list<double> values) { return {std::min(values), std::max(values)}; }

Interval quotient(const Interval& a, const Interval& b, bool rounds_down) {
  if (b.low <= 0 && b.high >= 0) return {};
  const Interval exact = hull({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return rounds_down ? Interval{std::floor(exact.low), std::floor(exact.high)} : exact;
}

Interval modulo(const Interval& a, const Interval& b) {
  if (b.low != b.high || b.low <= 0) return {};
  const Interval periods = quotient(a, b, true);
  if (periods.low != periods.high) return {0, b.low - 1};
  return {a.low - periods.low * b.low, a.high - periods.low * b.low};
}

Interval of_map(const Node& node, const std::array<Interval, 3>& args) {
  const auto& [a, b, c] = args;
  switch (node.primitive()) {
    case P::Add:
      return {a.low + b.low, a.high + b.high};
    case P::Sub:
      return {a.low - b.high, a.high - b.low};
    case P::Neg:
      return {-a.high, -a.low};
    case P::Mul:
      return hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case P::Div:
      return quotient(a, b, node.type == ValueType::Integer);
    case P::Mod:
      return node.type == ValueType::Integer ? modulo(a, b) : Interval();
    case P::Min:
    case P::And:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case P::Max:
    case P::Or:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case P::Not:
      return {1 - a.high, 1 - a.low};
    case P::Less:
      return truth(a.high < b.low, b.high <= a.low);
    case P::LessEqual:
      return truth(a.high <= b.low, b.high < a.low);
    case P::Equal:
      return truth(a.high <= b.low && b.high <= a.low, a.high < b.low || b.high < a.low);
    case P::Select:
      return a.low != a.high ? hull({b.low, b.high, c.low, c.high}) : a.low == 1 ? b : c;
    case P::Cast:
      return node.type == ValueType::Boolean ? Interval()
             : node.type == ValueType::Real  ? a
                                             : Interval{std::trunc(a.low), std::trunc(a.high)};
    default:
      if (is_function(node, Math::floor)) return {std::floor(a.low), std::floor(a.high)};
      if (!is_function(node, Math::abs)) return {};
      return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)};
  }
}

/// Covers what a kernel gets in f32, or in integers of 32 bits.
Interval as_computed(Interval value, ValueType type) {
  if (type == ValueType::Boolean) return value.is_finite() ? value : Interval{0, 1};
  const double largest = std::max(std::abs(value.low), std::abs(value.high));
  if (!(largest < 0x1p30)) return {};
  const auto is_exact = [](double end) { return static_cast<float>(end) == end; };
  if (type == ValueType::Integer || (is_exact(value.low) && is_exact(value.high))) return value;
  return {value.low - largest * 0x1p-22, value.high + largest * 0x1p-22};
}

class Tile {
 public:
  Tile(const Geometry& geometry, const Mask& mask, Interval rows, Interval columns)
      : geometry_(geometry), mask_(mask), rows_(rows), columns_(columns) {}

  [[nodiscard]] bool is_masked() const {
    const Interval holds = value(mask_.condition);
    return mask_.masked ? holds.low == 1 : holds.high == 0;
  }

 private:
  [[nodiscard]] Interval value(NodeId id) const {
    const Node& node = geometry_.call.variant->nodes[id];
    if (node.is<ir::Coordinate>()) return node.axes == axis_bit(mask_.row) ? rows_ : columns_;
    if (node.uniform) {
      const double number = geometry_.entry.evaluate(id).real();
      return as_computed({number, number}, node.type);
    }
    std::array<Interval, 3> args{};
    bool is_known = node.is<ir::Map>() && node.args.size() <= args.size();
    for (size_t arg = 0; arg < node.args.size() && is_known; ++arg) {
      args.at(arg) = value(node.args[arg]);
      is_known = args.at(arg).is_finite();
    }
    return as_computed(is_known ? of_map(node, args) : Interval(), node.type);
  }

  const Geometry& geometry_;
  const Mask& mask_;
  Interval rows_, columns_;
};

/// A length up to `most` for which `holds` is true, if it is for 0. It is the longest if all
/// shorter ones hold too.
template <class Test>
int64_t longest(int64_t most, Test holds) {
  int64_t length = 0;
  for (int64_t beyond = most + 1; beyond - length > 1;) {
    const int64_t middle = (length + beyond) / 2;
    (holds(middle) ? length : beyond) = middle;
  }
  return length;
}

}  // namespace

std::vector<Band> find_bands(const Geometry& geometry, const Mask& mask, int64_t rows) {
  constexpr int64_t kVector = 16;
  // Each width needs a plan of its own.
  constexpr int64_t kMostWidths = 16;
  const int64_t height = geometry.extents[geometry.index_of({mask.row, 0})];
  const int64_t columns = geometry.extents[geometry.index_of({mask.column, 0})];
  const auto range = [](int64_t begin, int64_t end) {
    return Interval{static_cast<double>(begin), static_cast<double>(end - 1)};
  };
  std::vector<Band> bands;
  int64_t widest = 1;
  for (int64_t top = 0; top < height; top += rows) {
    const auto is_masked = [&](int64_t begin, int64_t end) {
      const Interval own = range(top, std::min(top + rows, height));
      return Tile(geometry, mask, own, range(begin, end)).is_masked();
    };
    int64_t start = longest(columns - 1, [&](int64_t count) { return is_masked(0, count); });
    const int64_t after = longest(
        columns - 1 - start, [&](int64_t count) { return is_masked(columns - count, columns); });
    start -= start % kVector;
    widest = std::max(widest, bands.emplace_back(start, columns - after - start).width);
  }
  const int64_t step = (widest + kMostWidths * kVector - 1) / (kMostWidths * kVector) * kVector;
  for (Band& band : bands) {
    band.width = std::min((band.width + step - 1) / step * step, columns);
    band.start = std::min(band.start, columns - band.width);
  }
  return bands;
}

}  // namespace halograd::internal
