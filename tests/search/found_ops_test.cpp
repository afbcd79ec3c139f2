#include <catch2/catch_test_macros.hpp>

#include "found_ops/ops.h"
#include "halograd/autograd.h"

using halograd::Tensor;

TEST_CASE("a sum of few columns takes all of its blocks of rows") {
  const auto [square, sums] = found_ops::sums_and_their_mean(Tensor::full({600, 3}, 1));
  CHECK(sums.to_vector<float>() == std::vector<float>(3, 600.25));
  CHECK(square.item() == 601 * 601);
}

TEST_CASE("the least of no terms has the gradient zero") {
  const Tensor x = Tensor::full({2}, 1).with_grad();
  const Tensor shift = Tensor::full({}, 1).with_grad();
  const halograd::Tensors gradients =
      halograd::grad({found_ops::least_window_variance(x, shift)}, {x, shift});
  CHECK(gradients[0].to_vector<float>() == std::vector<float>{0, 0});
  CHECK(gradients[1].item() == 0);
}

TEST_CASE("a gather from a stage with no columns gives its fill") {
  const Tensor out = found_ops::stretched_minima(Tensor::full({0, 2, 100}, 1));
  CHECK(out.to_vector<float>() == std::vector<float>(100, 0.5));
}
