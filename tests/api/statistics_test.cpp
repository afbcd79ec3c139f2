// Sums that each block takes about its own maximum or mean, for blocks that differ widely.
#include <catch2/catch_approx.hpp>
#include <cmath>
#include <limits>

#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

using Catch::Approx;
using Floats = std::vector<float>;

constexpr float kInf = std::numeric_limits<float>::infinity();
/// Many blocks, with an odd end.
constexpr int64_t kLength = 200'003;

/// `reduce` of the values as one row, and as each of two columns.
Values along_and_across(const Floats& values,
                        const std::function<Tensor(const Tensor&, const Sizes&)>& reduce) {
  const Tensor row = Tensor::from(values, {1, -1});
  Values results = elements(reduce(row.t().expand({kLength, 2}).contiguous(), {0}));
  results.push_back(reduce(row, {1}).item());
  return results;
}

Values log_sums(const Floats& values) {
  return along_and_across(values,
                          [](const Tensor& x, const Sizes& dim) { return logsumexp(x, dim); });
}

Values variances(const Floats& values) {
  return along_and_across(values, [](const Tensor& x, const Sizes& dim) { return var(x, dim, 0); });
}

TEST_CASE("blocks of minus infinity add nothing to a sum of exponentials") {
  Floats values(kLength, -kInf);
  CHECK(log_sums(values) == Values(3, -kInf));
  values[kLength / 2] = -300;
  values.back() = -301;
  for (const double found : log_sums(values))
    CHECK(found == Approx(-300 + std::log1p(std::exp(-1.0))).epsilon(2e-7));
  values[0] = kInf;
  CHECK(log_sums(values) == Values(3, kInf));
  values[kLength / 3] = NAN;
  for (const double found : log_sums(values)) CHECK(std::isnan(found));
}

TEST_CASE("a variance counts the distances between blocks") {
  Floats values(kLength, 4096.1F);
  CHECK(variances(values) == Values(3, 0));
  for (int64_t index = 0; index < kLength; ++index) values[index] = static_cast<float>(index);
  constexpr auto kCount = static_cast<double>(kLength);
  for (const double found : variances(values))
    CHECK(found == Approx((kCount * kCount - 1) / 12).epsilon(1e-6));
}

}  // namespace
}  // namespace halograd::testing
