#include "runtime/compiled/program_code.h"

#include <algorithm>
#include <cmath>

namespace halograd::internal {
namespace {

double apply_to_sizes(SizeFormula::Kind kind, double a, double b) {
  using Kind = SizeFormula::Kind;
  switch (kind) {
    case Kind::Add:
      return a + b;
    case Kind::Mul:
      return a * b;
    case Kind::Div:
      return a / b;
    case Kind::FloorDiv:
      return std::floor(a / b);
    case Kind::Mod:
      return a - b * std::floor(a / b);
    case Kind::Min:
      return std::min(a, b);
    case Kind::Max:
      return std::max(a, b);
    case Kind::Pow:
      return std::pow(a, b);
    case Kind::Floor:
      return std::floor(a);
    case Kind::Ceil:
      return std::ceil(a);
    case Kind::Trunc:
      return std::trunc(a);
    case Kind::Less:
      return a < b ? 1 : 0;
    case Kind::LessEqual:
      return a <= b ? 1 : 0;
    default:
      return a == b ? 1 : 0;
  }
}

}  // namespace

std::vector<double> evaluate(std::span<const SizeFormula> formulas,
                             std::span<const int64_t> symbols) {
  std::vector<double> values;
  values.reserve(formulas.size());
  for (const auto& [kind, number, a, b] : formulas) {
    if (kind == SizeFormula::Kind::Constant) {
      values.push_back(number);
    } else if (kind == SizeFormula::Kind::Symbol) {
      values.push_back(static_cast<double>(symbols[static_cast<size_t>(number)]));
    } else {
      values.push_back(apply_to_sizes(kind, values[a], b == kNone ? 0 : values[b]));
    }
  }
  return values;
}

std::vector<int> views_of(const CallCode& call) {
  std::vector<int> views;
  for (const ArgumentCode& argument : call.arguments) {
    if (argument.view != kNone) views.push_back(argument.view);
  }
  for (const auto* placed : {&call.reads, &call.writes}) {
    for (const PlacedView& each : *placed) views.push_back(each.view);
  }
  return views;
}

}  // namespace halograd::internal
