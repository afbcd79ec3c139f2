// exp, log and the 16-bit formats, against long double and the formats' definitions.
#include <bit>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "halograd/ops.h"
#include "tests/reference/support/patterns.h"

namespace halograd::testing {
namespace {

constexpr double kMostUlps = 1.0;
constexpr int kSamples = 100'000;

struct Worst {
  double ulps = 0;
  double argument = 0;
};

template <class T>
double ulps_between(T got, long double exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (!std::isfinite(rounded) || !std::isfinite(got)) return got == rounded ? 0 : kInf;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(got - exact), Limits::digits - 1 - exponent));
}

template <class T>
Worst worst_error(Tensor (*op)(const Tensor&), long double (*exact)(long double),
                  const std::vector<T>& arguments) {
  const std::vector<T> got = op(Tensor::from(arguments, {-1})).template to_vector<T>();
  Worst worst;
  for (size_t index = 0; index < got.size(); ++index) {
    const double ulps = ulps_between(got[index], exact(arguments[index]));
    if (ulps > worst.ulps) worst = {ulps, arguments[index]};
  }
  return worst;
}

template <class T>
void append_uniform(std::vector<T>& values, double low, double high) {
  std::mt19937_64 random(values.size());
  for (int sample = 0; sample < kSamples; ++sample) {
    const double unit = static_cast<double>(random() >> 11) * 0x1p-53;
    values.push_back(static_cast<T>(low + (high - low) * unit));
  }
}

TEMPLATE_TEST_CASE("exp is accurate from underflow to overflow", "", float, double) {
  using Limits = std::numeric_limits<TestType>;
  const double underflow = std::log(Limits::denorm_min());
  const double overflow = std::log(Limits::max());
  std::vector<TestType> arguments;
  append_uniform(arguments, underflow - 2, overflow + 2);
  append_uniform(arguments, underflow - 2, std::log(Limits::min()));
  append_uniform(arguments, overflow - 0.01, overflow + 0.01);
  append_uniform(arguments, -2, 2);
  append_uniform(arguments, -1e-6, 1e-6);
  const Worst worst = worst_error(halograd::exp, expl, arguments);
  CAPTURE(worst.argument);
  CHECK(worst.ulps <= kMostUlps);
}

TEMPLATE_TEST_CASE("log is accurate from the subnormals up and next to 1", "", float, double) {
  using Limits = std::numeric_limits<TestType>;
  std::vector<TestType> arguments;
  append_uniform(arguments, std::log2(Limits::denorm_min()), Limits::max_exponent - 1);
  for (TestType& argument : arguments) argument = std::exp2(argument);
  append_uniform(arguments, 0, Limits::min());
  append_uniform(arguments, 0.25, 4);
  append_uniform(arguments, 0.65, 1.5);
  append_uniform(arguments, 1 - 1e-4, 1 + 1e-4);
  arguments.insert(arguments.end(), {Limits::denorm_min(), Limits::min(), Limits::max()});
  const Worst worst = worst_error(halograd::log, logl, arguments);
  CAPTURE(worst.argument);
  CHECK(worst.ulps <= kMostUlps);
}

TEST_CASE("exp and log are exact at special values") {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F32, DType::F64}) {
    INFO(dtype_name(dtype));
    const auto of = [&](const std::vector<double>& values) {
      return Tensor::from(values, {-1}).to(dtype);
    };
    CHECK(difference(exp(of({0.0, -0.0, kInf, -kInf, kNan, 1e30, -1e30, 1e-300})),
                     of({1, 1, kInf, 0, kNan, kInf, 0, 1})) == "");
    CHECK(difference(log(of({1, 0.0, -0.0, kInf, -kInf, kNan, -1})),
                     of({0, -kInf, -kInf, kInf, kNan, kNan, kNan})) == "");
  }
}

struct Format {
  /// The exponent of infinity is read as an ordinary one, which gives the threshold of overflow.
  [[nodiscard]] double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    const int bias = (1 << (14 - fraction_bits)) - 1;
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }
  [[nodiscard]] int infinity() const { return 0x8000 - (1 << fraction_bits); }
  [[nodiscard]] double value(int bits) const {
    const int rest = bits % 0x8000;
    if (rest > infinity()) return kNan;
    return std::copysign(rest == infinity() ? kInf : magnitude(rest), bits == rest ? 1 : -1);
  }

  DType dtype;
  int fraction_bits;
};

constexpr std::array kFormats = {Format{DType::F16, 10}, Format{DType::BF16, 7}};

/// The bits of each element, with -1 for any NaN.
std::vector<double> encodings(const Tensor& tensor, const Format& format) {
  const auto* bits = static_cast<const uint16_t*>(tensor.raw_data());
  std::vector<double> result(bits, bits + tensor.numel());
  std::replace_if(
      result.begin(), result.end(),
      [&](double code) { return static_cast<int>(code) % 0x8000 > format.infinity(); }, -1);
  return result;
}

TEST_CASE("all 16-bit floats widen exactly and narrow to themselves") {
  std::vector<uint16_t> bits(0x10000);
  std::iota(bits.begin(), bits.end(), 0);
  for (const Format& format : kFormats) {
    INFO(dtype_name(format.dtype));
    const Tensor all = Tensor::borrow(bits.data(), {0x10000}, {}, format.dtype);
    std::vector<double> values(bits.size());
    for (const uint16_t code : bits) values[code] = format.value(code);
    const std::vector<double> original = encodings(all, format);
    for (const DType wide : {DType::F32, DType::F64}) {
      CHECK(difference(elements(all.to(wide)), values, 0) == "");
      CHECK(difference(encodings(all.to(wide).to(format.dtype), format), original, 0) == "");
    }
    CHECK(difference(encodings(neg(neg(all)), format), original, 0) == "");
  }
}

TEST_CASE("narrowing to 16 bits rounds to nearest, and ties to even") {
  for (const Format& format : kFormats) {
    INFO(dtype_name(format.dtype));
    std::vector<float> values;
    std::vector<double> nearest;
    for (int below = 0; below < format.infinity(); ++below) {
      const auto tie =
          static_cast<float>((format.magnitude(below) + format.magnitude(below + 1)) / 2);
      for (const auto& [value, code] : {std::pair{std::nextafter(tie, 0.0F), below},
                                        {tie, below + below % 2},
                                        {std::nextafter(tie, INFINITY), below + 1}}) {
        values.insert(values.end(), {value, -value});
        nearest.push_back(code);
        nearest.push_back(code + 0x8000);
      }
    }
    for (const DType wide : {DType::F32, DType::F64}) {
      const Tensor narrowed = Tensor::from(values, {-1}).to(wide).to(format.dtype);
      CHECK(difference(encodings(narrowed, format), nearest, 0) == "");
    }
  }
}

TEST_CASE("NaN stays NaN in 16 bits whatever its payload") {
  // Truncation would make infinity of the first, and rounding would carry the second into the sign.
  std::vector<float> payloads;
  for (const uint32_t bits : {0x7f800001U, 0x7fffffffU, 0xff800001U, 0xffffffffU, 0x7fc00000U}) {
    payloads.push_back(std::bit_cast<float>(bits));
  }
  for (const Format& format : kFormats) {
    const Tensor narrowed = Tensor::from(payloads, {-1}).to(format.dtype);
    CHECK(encodings(narrowed, format) == std::vector<double>(payloads.size(), -1));
  }
}

TEST_CASE("16-bit floats accumulate in f32") {
  for (const Format& format : kFormats) {
    const Tensor ones = Tensor::full({1, 8192}, 1, format.dtype);
    CHECK(sum(ones).item() == 8192);
    CHECK(mm(ones, ones.t()).item() == 8192);
  }
}

TEST_CASE("i64 arithmetic is exact beyond 2^53") {
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  const Tensor x = Tensor::from(Sizes{kLarge, kLarge + 2}, {1, 2});
  const Tensor one = Tensor::full({2, 1}, 1, DType::I64);
  const auto whole = [](const Tensor& tensor) { return tensor.to_vector<int64_t>(); };
  CHECK(whole(add(x, one.t())) == Sizes{kLarge + 1, kLarge + 3});
  CHECK(whole(rsub(one.t(), x, 2)) == Sizes{kLarge - 2, kLarge});
  CHECK(whole(mul(x, one.t())) == whole(x));
  CHECK(whole(relu(x)) == whole(x));
  CHECK(whole(sum(x)) == Sizes{2 * kLarge + 2});
  CHECK(whole(mm(x, one)) == Sizes{2 * kLarge + 2});
  CHECK(whole(amax(neg(x))) == Sizes{-kLarge});
  CHECK(whole(lt(x, add(x, one.t()))) == Sizes{1, 1});
  CHECK(whole(constant_pad_nd(x, {1, -1}, 7)) == Sizes{7, kLarge});
}

}  // namespace
}  // namespace halograd::testing
