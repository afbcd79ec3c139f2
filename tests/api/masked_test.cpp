// A block leaves out masked terms only where that changes no result.
#include <catch2/generators/catch_generators.hpp>
#include <limits>

#include "halograd/halograd.h"
#include "masked_ops/ops.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

constexpr int64_t kLength = 500;

Tensors operands() {
  return {pattern({kLength, 4}, 1).with_grad(), pattern({kLength, 4}, 2).with_grad(),
          pattern({kLength, 3}, 3).with_grad()};
}

Tensors with_gradients(const Tensor& out, const Tensors& inputs) {
  Tensors all = grad({out}, inputs, {.grad_outputs = {pattern(out.shape(), 4)}});
  all.push_back(out.detach());
  return all;
}

TEST_CASE("masked products in blocks are those of the whole matrix") {
  const double fill = GENERATE(0, 1);
  const Tensors in = operands();
  const Tensor kept = tril(Tensor::full({kLength, kLength}, 1, DType::F64));
  const Tensor weights = add(mul(sub(mm(in[0], in[1].t()), fill), kept), fill);
  const Tensors exact = with_gradients(mm(weights, in[2]), in);
  const Tensors got = with_gradients(fill == 0 ? masked_ops::masked_by_zeros(in[0], in[1], in[2])
                                               : masked_ops::masked_by_ones(in[0], in[1], in[2]),
                                     in);
  for (size_t i = 0; i < got.size(); ++i) {
    CAPTURE(fill, i);
    const std::vector<double> want = elements(exact[i]);
    CHECK(difference(elements(got[i]), want, 1e-12 * largest_finite(want)) == "");
  }
}

TEST_CASE("the first rows of a user's op do not read the last column") {
  const Tensors in = operands();
  const auto first_row = [&] {
    return elements(masked_ops::masked_by_zeros(in[0], in[1], in[2]).narrow(0, 0, 1));
  };
  const Values before = first_row();
  in[2].data<double>()[in[2].numel() - 1] = std::numeric_limits<double>::quiet_NaN();
  CHECK(first_row() == before);
}

}  // namespace
}  // namespace halograd::testing
