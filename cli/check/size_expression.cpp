#include "cli/check/size_expression.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "cli/check/array.h"

namespace halograd::check {
namespace {

/// By Python's precedence, loosest first.
class Parser {
 public:
  Parser(const std::string& text, const std::map<std::string, double>& symbols)
      : text_(text), rest_(text), symbols_(symbols) {}

  double whole() {
    const double value = conditional();
    if (!rest_.empty()) refuse();
    return value;
  }

 private:
  [[noreturn]] void refuse() const {
    throw Failure("'" + text_ + "' is not a size expression, from '" + std::string(rest_) + "' on");
  }

  bool take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse();
  }

  static double truth(bool holds) { return holds ? 1 : 0; }

  double conditional() {
    const double value = disjunction();
    if (!take("if ")) return value;
    const double condition = disjunction();
    expect("else ");
    const double otherwise = conditional();
    return condition != 0 ? value : otherwise;
  }

  double disjunction() {
    double value = conjunction();
    while (take("or ")) value = truth(conjunction() != 0 || value != 0);
    return value;
  }

  double conjunction() {
    double value = comparison();
    while (take("and ")) value = truth(comparison() != 0 && value != 0);
    return value;
  }

  double comparison() {
    if (take("not ")) return truth(comparison() == 0);
    const double left = sum();
    if (take("<=")) return truth(left <= sum());
    if (take("<")) return truth(left < sum());
    if (take("==")) return truth(left == sum());
    return take("!=") ? truth(left != sum()) : left;
  }

  double sum() {
    for (double value = product();;) {
      if (take("+")) {
        value += product();
      } else if (take("-")) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  double product() {
    for (double value = atom();;) {
      if (take("*")) {
        value *= atom();
      } else if (take("//")) {
        value = std::floor(value / atom());
      } else if (take("/")) {
        value /= atom();
      } else if (take("%")) {
        const double divisor = atom();
        value -= divisor * std::floor(value / divisor);
      } else {
        return value;
      }
    }
  }

  double function(const std::string& name) {
    const double a = conditional();
    const double b = take(",") ? conditional() : 0;
    expect(")");
    if (name == "min") return std::min(a, b);
    if (name == "max") return std::max(a, b);
    if (name == "broadcast") return a == 1 ? b : a;
    if (name == "pow") return std::pow(a, b);
    if (name == "exp") return std::exp(a);
    if (name == "log") return std::log(a);
    if (name == "sqrt") return std::sqrt(a);
    if (name == "rsqrt") return 1 / std::sqrt(a);
    refuse();
  }

  double atom() {
    if (take("-")) return -atom();
    if (take("(")) {
      const double value = conditional();
      expect(")");
      return value;
    }
    double number = 0;
    if (const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), number);
        error == std::errc()) {
      rest_ = {end, rest_.end()};
      return number;
    }
    const std::string name(rest_.begin(),
                           std::find_if(rest_.begin(), rest_.end(), [](unsigned char letter) {
                             return std::isalnum(letter) == 0 && letter != '_';
                           }));
    rest_.remove_prefix(name.size());
    if (take("(")) return function(name);
    if (!symbols_.contains(name)) refuse();
    return symbols_.at(name);
  }

  const std::string& text_;
  std::string_view rest_;
  const std::map<std::string, double>& symbols_;
};

}  // namespace

double evaluate_text(const std::string& text, const std::map<std::string, double>& symbols) {
  return Parser(text, symbols).whole();
}

}  // namespace halograd::check
