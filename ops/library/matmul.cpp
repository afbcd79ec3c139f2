#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

/// A product of matrices, or of batches of them.
class Product {
 public:
  Product(Op& op, bool batched) : op_(op), name_(batched ? "bmm" : "mm") {
    op.takes(Also::Integers);
    if (batched) batch_.emplace_back(op.axis("B"));
    for (const char* name : {"M", "K", "N"}) axes_.push_back(op.axis(name));
  }

  /// Declares the two factors and the result.
  void define(const std::string& left, const std::string& right) const {
    const Input a = op_.input(left, matrix(0, 1));
    const Input b = op_.input(right, matrix(1, 2));
    const Tensor g = op_.cotangent(op_.output("out", matrix(0, 2), sum(a * b, {axes_[1]})));
    op_.composite_gradient(a, call(name_, {g, Operand(b).t()}));
    op_.composite_gradient(b, call(name_, {Operand(a).t(), g}));
  }

  /// Likewise for beta * self + alpha * product.
  void define_added(const std::string& left, const std::string& right) const {
    const Input c = op_.input("self", matrix(0, 2)).broadcasts();
    const Input a = op_.input(left, matrix(0, 1));
    const Input b = op_.input(right, matrix(1, 2));
    const Scalar beta = op_.real("beta", 1).truncates().examples({1, 0, -2});
    const Scalar alpha = op_.real("alpha", 1).truncates();
    // With a factor of 0, NaN in its term must not reach the result.
    const auto times = [](const Scalar& factor, const Tensor& term) {
      return select(factor == 0, 0, factor * term);
    };
    const Tensor y = times(alpha, sum(a * b, {axes_[1]})) + times(beta, c);
    const Tensor g = op_.cotangent(op_.output("out", matrix(0, 2), y));
    op_.gradient(a, times(alpha, sum(g * b, {axes_[2]})));
    op_.gradient(b, times(alpha, sum(a * g, {axes_[0]})));
    const std::string name = batch_.empty() ? "addmm" : "baddbmm";
    op_.composite_gradient(a, call(name, {0, g, Operand(b).t(), 0, alpha}));
    op_.composite_gradient(b, call(name, {0, Operand(a).t(), g, 0, alpha}));
  }

 private:
  [[nodiscard]] Shape matrix(int rows, int columns) const {
    Shape shape = batch_;
    shape.insert(shape.end(), {axes_[rows], axes_[columns]});
    return shape;
  }

  Op& op_;
  std::string name_;
  Shape batch_;
  Axes axes_;
};

}  // namespace

HG_OP(mm) { Product(op, false).define("self", "mat2"); }
HG_OP(addmm) { Product(op, false).define_added("mat1", "mat2"); }
HG_OP(bmm) { Product(op, true).define("self", "mat2"); }
HG_OP(baddbmm) { Product(op, true).define_added("batch1", "batch2"); }
