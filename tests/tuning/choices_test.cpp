#include <choices/ops.h>

#include <catch2/catch_test_macros.hpp>

using halograd::Tensor;

TEST_CASE("a table can choose the direct convolution, and the order of its blocks") {
  constexpr int64_t kSide = 21;
  constexpr int64_t kChannels = 150;
  // Winograd's transforms add neighbouring pixels, and would lose the small ones.
  std::vector<float> pixels(kSide * kSide * kChannels);
  for (size_t at = 0; at < pixels.size(); ++at)
    pixels[at] = static_cast<float>(at) * (at / kChannels % 2 == 0 ? 1 : 1e20F);
  std::vector<float> identity(9 * kChannels * kChannels);
  for (int64_t channel = 0; channel < kChannels; ++channel)
    identity[(4 * kChannels + channel) * kChannels + channel] = 1;

  const Tensor out = choices::filter(Tensor::from(pixels, {1, kSide, kSide, kChannels}),
                                     Tensor::from(identity, {3, 3, kChannels, kChannels}));
  CHECK((out.to_vector<float>() == pixels));
}
