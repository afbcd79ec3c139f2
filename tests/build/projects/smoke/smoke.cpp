// Runs a kernel of each pattern against plain loops, for builds that the other tests cannot reach.
#include <halograd/autograd.h>
#include <halograd/ops.h>

#include <cmath>
#include <cstdio>
#include <functional>

namespace hg = halograd;

namespace {

float wave(int64_t index) { return std::sin(static_cast<float>(index * index % 1009)); }

hg::Tensor waves(const hg::Sizes& shape) {
  hg::Tensor tensor = hg::Tensor::empty(shape);
  for (int64_t index = 0; index < tensor.numel(); ++index)
    tensor.data<float>()[index] = wave(index);
  return tensor;
}

void expect(const char* what, const hg::Tensor& found, const std::function<double(int)>& expected) {
  int index = 0;
  for (const float value : found.to_vector<float>()) {
    const double wanted = expected(index++);
    if (std::isnan(wanted) ? std::isnan(value) : std::abs(value - wanted) < 1e-3) continue;
    throw std::runtime_error(what + (" is wrong at " + std::to_string(index - 1)));
  }
}

double sum_of(int count, const std::function<double(int)>& term) {
  double total = 0;
  for (int index = 0; index < count; ++index) total += term(index);
  return total;
}

void check_rows_and_columns() {
  const hg::Tensor x = waves({601, 67});
  expect("a column sum", hg::sum(x, {0}),
         [](int j) { return sum_of(601, [&](int i) { return wave(i * 67 + j); }); });
  expect("_log_softmax", hg::_log_softmax(x, 1), [](int at) {
    return wave(at) - std::log(sum_of(67, [&](int j) { return std::exp(wave(at / 67 * 67 + j)); }));
  });
  x.data<float>()[5] = NAN;
  expect("relu", hg::relu(x), [](int at) { return at == 5 ? NAN : std::max(wave(at), 0.0F); });
}

void check_contractions_and_windows() {
  expect("addmm", hg::addmm(waves({37}), waves({13, 29}), waves({29, 37})), [](int at) {
    return wave(at % 37) +
           sum_of(29, [&](int k) { return wave(at / 37 * 29 + k) * wave(k * 37 + at % 37); });
  });
  const hg::Tensor weight = waves({1, 1, 2, 2}).with_grad();
  const hg::Tensor total = hg::sum(hg::convolution(waves({1, 1, 9, 9}), weight));
  expect("convolution's VJP", hg::grad({total}, {weight})[0], [](int tap) {
    return sum_of(64, [&](int at) { return wave((at / 8 + tap / 2) * 9 + at % 8 + tap % 2); });
  });
  expect("max pooling", hg::max_pool2d_with_indices(waves({35, 1, 2}), {1, 2}).out,
         [](int channel) { return std::max(wave(2 * channel), wave(2 * channel + 1)); });
}

/// The low bit of (1 + 2^-12)^2 survives only if the product is not rounded before the sum.
bool uses_fma() {
  const float a = 1 + 0x1p-12F;
  // Wide enough for a tile. A single sum would take its terms in lanes of their own.
  constexpr int kSide = 64;
  const hg::Tensor product =
      hg::addmm(hg::Tensor::zeros({kSide}),
                hg::Tensor::from<float>({-1, a}, {1, 2}).expand({kSide, 2}).clone(),
                hg::Tensor::from<float>({1, a}, {2, 1}).expand({2, kSide}).clone());
  return product.to_vector<float>()[0] != 0x1p-11;
}

}  // namespace

int main() try {
  check_rows_and_columns();
  check_contractions_and_windows();
  std::printf("all right, %s FMA\n", uses_fma() ? "with" : "without");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
