// Small inputs for faults that other op libraries have shipped, each with its public report.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>
#include <limits>

#include "halograd/ops.h"
#include "tests/reference/support/case_parts.h"
#include "tests/reference/support/recorded.h"

namespace halograd::testing {
namespace {

using Catch::Matchers::StartsWith;

enum Reduction : uint8_t { kNone, kMean, kSum };

/// Holds `compute` in f32 and f64 to PyTorch's float64 values. The allowed error is relative to a
/// tensor's largest finite magnitude.
void check_recorded(const std::string& name, const std::function<Tensors(Inputs)>& compute) {
  static const std::vector<Words> lines = read_lines(recorded_directory() / "field_cases.txt");
  std::vector<Words> wanted;
  std::copy_if(lines.begin(), lines.end(), std::back_inserter(wanted),
               [&](const Words& line) { return line[0] == name; });
  for (const auto& [dtype, tolerance] : {std::pair{DType::F32, 1e-4}, {DType::F64, 1e-9}}) {
    const Tensors got = compute({dtype});
    REQUIRE(got.size() == wanted.size());
    for (size_t index = 0; index < got.size(); ++index) {
      INFO("tensor " << index << " in " << dtype_name(dtype));
      const std::vector<double> want = parse_numbers(wanted[index], 2);
      const double largest = largest_finite(want);
      CHECK(got[index].shape() == parse_sizes(wanted[index][1]));
      CHECK(difference(elements(got[index]), want, tolerance * (largest > 0 ? largest : 1)) == "");
    }
  }
}

Tensors reduced(const std::function<Tensor(const Tensor&, Reduction)>& loss, const Tensor& x) {
  std::vector<Unary> functions;
  for (const Reduction reduction : {kNone, kMean, kSum}) {
    functions.emplace_back([&loss, reduction](const Tensor& t) { return loss(t, reduction); });
  }
  return of_each(functions, x);
}

Tensors nll_losses(const Tensor& scores, const Tensor& target, const Tensor& weight,
                   int64_t ignored = -100) {
  const auto loss = [&](const Tensor& x, Reduction reduction) {
    return nll_loss_forward(x, target, weight, reduction, ignored).output;
  };
  return reduced(loss, scores);
}

Tensors cross_entropies(const Tensor& logits, const Sizes& classes) {
  const auto loss = [&](const Tensor& x, Reduction reduction) {
    return nll_loss_forward(_log_softmax(x, 1), Tensor::from(classes, {-1}), {}, reduction).output;
  };
  return reduced(loss, logits);
}

/// The output, the running mean and variance, and the three gradients.
Tensors batch_norm(const Inputs& make, const Tensor& x) {
  const Sizes c{x.size(1)};
  const Tensor mean = make.scrambled(c, 1);
  const Tensor variance = add(make.scrambled(c, 2), make.number(2.5));
  const auto normalize = [&](const Tensors& in) {
    return Tensors{native_batch_norm(in[0], in[1], in[2], mean, variance, true, 0.25).out, mean,
                   variance};
  };
  return with_gradients(normalize, {x, make.scrambled(c, 3), make.scrambled(c, 4)});
}

// https://github.com/pytorch/pytorch/issues/75181
TEST_CASE("with all targets ignored the mean is NaN, the sum 0 and every gradient 0") {
  check_recorded("ce_all_ignored", [](Inputs make) {
    return cross_entropies(make.scrambled({4, 5}), Sizes(4, -100));
  });
}

// https://github.com/pytorch/pytorch/issues/40560
TEST_CASE("a weighted mean divides by the weights of the kept targets") {
  check_recorded("nll_weighted_mean", [](Inputs make) {
    const Tensor target = Tensor::from<int64_t>({0, 2, 2, 1, 3, 1}, {6});
    return nll_losses(make.scrambled({6, 4}), target, make.of({0.25, 8, 3, 0}), 1);
  });
}

// https://github.com/llvm/torch-mlir/pull/729
TEST_CASE("without a batch the class weight cancels in the mean only") {
  check_recorded("nll_unbatched", [](Inputs make) {
    const Tensor target = Tensor::full({}, 3, DType::I64);
    return nll_losses(make.scrambled({5}), target, make.of({1, 2, 0.5, 6, 3}));
  });
}

// https://github.com/pytorch/pytorch/issues/39769
TEST_CASE("a target one past the last class is an error") {
  for (const DType dtype : {DType::F32, DType::F64}) {
    CHECK_THROWS_WITH(
        nll_loss_forward(pattern({3, 4}, 0, dtype), Tensor::from(Sizes{2, 4, 0}, {3})),
        StartsWith("nll_loss_forward: target"));
  }
}

// https://github.com/pytorch/pytorch/issues/73205
TEST_CASE("ignored rows stay out of the uniform part of a smoothed loss") {
  check_recorded("ce_smoothing_ignored", [](Inputs make) {
    const Tensor target = Tensor::from<int64_t>({4, -100, 1, -100, 0, 2}, {6});
    const auto loss = [&](const Tensor& x, Reduction reduction) {
      const Tensor scores = _log_softmax(x, 1);
      const Tensor uniform = mul(sum(scores, {1}, true), make.number(0.25 / 5));
      return nll_loss_forward(add(uniform, scores, 0.75), target, {}, reduction).output;
    };
    return reduced(loss, make.scrambled({6, 5}));
  });
}

// https://github.com/pytorch/xla/issues/2553
TEST_CASE("a logit of minus infinity away from the target is harmless") {
  check_recorded("ce_masked_classes", [](Inputs make) {
    return cross_entropies(make.planted({3, 7}, {0, 5, 17}, -kInf), {2, 6, 4});
  });
}

// https://github.com/ml-explore/mlx/pull/4188
TEST_CASE("an offset that all logits share does not round the loss away") {
  check_recorded("ce_large_offset", [](Inputs make) {
    const Tensor logits = make.of({0, 1, -2, 1, 3, 3, 3, 3}, {2, 4});
    return cross_entropies(add(logits, make.number(0x1p23)), {1, 2});
  });
}

// https://github.com/tensorflow/tensorflow/issues/118701
TEST_CASE("batch norm is accurate when the mean dwarfs the spread") {
  check_recorded("bn_large_mean", [](Inputs make) {
    return batch_norm(make, add(make.scrambled({5, 3, 3, 7}), make.number(512)));
  });
}

// https://github.com/pytorch/pytorch/issues/5410
TEST_CASE("batch norm of a constant channel gives the bias") {
  check_recorded("bn_constant_channel", [](Inputs make) {
    return batch_norm(make, make.of({0.3, -0.7}, {1, 2, 1}).expand({7, 2, 33}).contiguous());
  });
}

// https://github.com/pytorch/pytorch/issues/3122
TEST_CASE("the running variance is unbiased and the output's is not") {
  check_recorded("bn_running_var_unbiased",
                 [](Inputs make) { return batch_norm(make, make.scrambled({3, 4})); });
}

// https://github.com/pytorch/pytorch/issues/1381
TEST_CASE("batch norm refuses to train on one value for each channel") {
  for (const DType dtype : {DType::F32, DType::F64}) {
    CHECK_THROWS_WITH(batch_norm({dtype}, pattern({1, 3, 1, 1}, 0, dtype)),
                      StartsWith("native_batch_norm: input"));
  }
}

// https://github.com/pytorch/pytorch/issues/175189
TEST_CASE("batch norm takes a channels-last input with a row-major gradient") {
  check_recorded("bn_channels_last_input", [](Inputs make) {
    return batch_norm(make, make.scrambled({2, 3, 4, 5}).permute({0, 3, 1, 2}));
  });
}

// https://github.com/pytorch/pytorch/issues/12013
TEST_CASE("an empty batch keeps the running statistics and gives zero gradients") {
  check_recorded("bn_empty_batch",
                 [](Inputs make) { return batch_norm(make, make.scrambled({0, 3, 4})); });
}

// https://github.com/microsoft/onnxruntime/issues/28463
TEST_CASE("layer norm is accurate on rows far from zero") {
  check_recorded("layer_norm_large_mean", [](Inputs make) {
    const Tensor x = add(make.scrambled({3, 37}), make.number(512));
    return with_gradients(
        [](const Tensors& in) { return Tensors{native_layer_norm(in[0], {37}, in[1], in[2]).out}; },
        {x, make.scrambled({37}, 1), make.scrambled({37}, 2)});
  });
}

// https://github.com/tinygrad/tinygrad/pull/4904
TEST_CASE("group norm built on layer norm differentiates through its statistics") {
  check_recorded("group_norm_backward", [](Inputs make) {
    const auto normalize = [](const Tensors& in) {
      const Tensor unit = native_layer_norm(in[0].reshape({2, 2, 15}), {15}).out.reshape({2, 6, 5});
      return Tensors{add(mul(unit, in[1].reshape({6, 1})), in[2].reshape({6, 1}))};
    };
    return with_gradients(
        normalize, {make.scrambled({2, 6, 5}), make.scrambled({6}, 1), make.scrambled({6}, 2)});
  });
}

// https://github.com/tile-ai/tilelang/pull/1243
TEST_CASE("RMS norm built on rsqrt is right on tiny and all-zero rows") {
  check_recorded("rms_norm_eps_inside_root", [](Inputs make) {
    const auto normalize = [&](const Tensors& in) {
      const Tensor variance = add(make.number(0x1p-16), sum(mul(in[0], in[0]), {1}, true), 1. / 11);
      return Tensors{mul(mul(in[0], rsqrt(variance)), in[1])};
    };
    const Tensor x = mul(make.scrambled({3, 11}), make.of({0x1p-9, 0, 0x1p-7}, {3, 1}));
    return with_gradients(normalize, {x, make.scrambled({11}, 1)});
  });
}

// https://github.com/pytorch/pytorch/issues/194719
TEST_CASE("input, weight and gradient may each have their own strides and offset") {
  check_recorded("strided_and_expanded_operands", [](Inputs make) {
    return with_gradients(
        [](const Tensors& in) { return Tensors{native_layer_norm(in[0], {10}, in[1]).out}; },
        {make.scrambled({10, 12}).narrow(1, 7, 5).t(), make.number(1.5).expand({10})},
        make.scrambled({5, 23}, 1).narrow(1, 3, 10));
  });
}

// https://github.com/PaddlePaddle/Paddle/issues/79351
TEST_CASE("relu keeps NaN and lets its gradient through") {
  check_recorded("relu_nan", [](Inputs make) {
    return of_each({relu}, make.repeated({kNan, -1.5, kInf, 0.25, -kInf}));
  });
}

// https://github.com/pytorch/pytorch/issues/184572
TEST_CASE("at 0 the slope is 0 for relu and a half for maximum") {
  check_recorded("kinks_at_zero", [](Inputs make) {
    const auto clamp = [](const Tensor& x) { return maximum(x, Tensor::zeros({67}, x.dtype())); };
    return of_each({relu, clamp}, make.repeated({0.0, -0.0, 1, -1, 0.0}));
  });
}

// https://github.com/pytorch/pytorch/issues/11752
TEST_CASE("log-softmax subtracts the maximum first") {
  check_recorded("log_softmax_large_offset", [](Inputs make) {
    return of_each({[](const Tensor& x) { return _log_softmax(x, 0); },
                    [](const Tensor& x) { return _log_softmax(x, 1); }},
                   make.rounded({5, 19}, 2, -0x1p23));
  });
}

// https://github.com/tensorflow/tensorflow/issues/4886
TEST_CASE("amax shares the gradient among ties") {
  check_recorded("max_ties", [](Inputs make) {
    return of_each(
        {[](const Tensor& x) { return amax(x, {1}); }, [](const Tensor& x) { return amax(x); }},
        make.rounded({3, 37}, 0.5, 0));
  });
}

// https://github.com/pytorch/pytorch/issues/38716
TEST_CASE("a sum of ones keeps growing past 2^24 along either axis") {
  check_recorded("sum_past_2_pow_24", [](Inputs make) {
    constexpr int64_t kCount = (1 << 24) + (1 << 20);
    const Tensor ones = Tensor::full({kCount, 1}, 1, make.dtype);
    return Tensors{sum(ones), sum(ones.expand({kCount, 2}), {0})};
  });
}

// https://github.com/ml-explore/mlx/issues/3668
TEST_CASE("the gradient of sqrt at 0 is infinite, and NaN where it is masked") {
  check_recorded("sqrt_masked_zero", [](Inputs make) {
    const Tensor live = Tensor::from<bool>({false, true, true, false}, {4});
    return of_each({[&](const Tensor& x) { return where(live, sqrt(x), make.number(1)); }},
                   make.of({0, 0, 6.25, 9}));
  });
}

// https://github.com/pytorch/pytorch/issues/140344
TEST_CASE("an in-place add changes each element of a vector's tail once") {
  check_recorded("inplace_add_tail", [](Inputs make) {
    const Tensor strided = make.scrambled({3, 5, 37}).transpose(0, 1);
    const Tensor dense = make.scrambled({67});
    Op::find("add").call_into({strided, make.scrambled({5, 1, 37}, 1)}, {strided});
    Op::find("add").call_into({dense, make.scrambled({67}, 1)}, {dense});
    return Tensors{strided, dense};
  });
}

// https://github.com/tracel-ai/burn/pull/5662
TEST_CASE("NaN wins a pooling window, with the index of the last one") {
  check_recorded("max_pool_nan", [](Inputs make) {
    return with_gradients(
        [](const Tensors& in) { return Op::find("max_pool2d_with_indices")({in[0], Sizes{2}}); },
        {make.planted({1, 1, 4, 6}, {0, 9, 17, 22}, kNan)});
  });
}

// https://github.com/tracel-ai/burn/issues/5791
TEST_CASE("ceil_mode keeps a partial window but drops one that starts in the padding") {
  check_recorded("max_pool_ceil_mode", [](Inputs make) {
    const auto pool = [](const Tensor& x) {
      return max_pool2d_with_indices(x, {3}, {3}, {1, 0}, {1}, true).out;
    };
    return of_each({pool}, make.scrambled({1, 2, 8, 7}));
  });
}

// https://github.com/pytorch/executorch/pull/18616
TEST_CASE("divisor_override wins when count_include_pad is off") {
  check_recorded("avg_pool_divisor_override", [](Inputs make) {
    return of_each({[](const Tensor& x) { return avg_pool2d(x, {3}, {2}, {1}, false, false, 5); }},
                   make.scrambled({1, 2, 5, 4}));
  });
}

// https://github.com/ml-explore/mlx/pull/3800
TEST_CASE("the input gradient of a strided convolution respects groups") {
  check_recorded("conv_grouped_strided", [](Inputs make) {
    const auto convolve = [](const Tensors& in) {
      return Tensors{convolution(in[0], in[1], in[2], {2}, {1}, {1}, false, {0}, 2)};
    };
    return with_gradients(convolve, {make.scrambled({2, 4, 7, 6}), make.scrambled({6, 2, 3, 3}, 1),
                                     make.scrambled({6}, 2)});
  });
}

// https://github.com/huggingface/candle/pull/2337
TEST_CASE("stride and dilation trade places in the weight gradient") {
  check_recorded("conv_stride_differs_from_dilation", [](Inputs make) {
    const auto convolve = [](const Tensors& in) {
      return Tensors{convolution(in[0], in[1], {}, {2, 3}, {2, 1}, {3, 2})};
    };
    return with_gradients(convolve,
                          {make.scrambled({2, 2, 11, 10}), make.scrambled({3, 2, 3, 2}, 1)});
  });
}

}  // namespace
}  // namespace halograd::testing
