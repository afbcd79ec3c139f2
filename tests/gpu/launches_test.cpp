// How many grids a call launches, and of what sizes. The double refuses those beyond CUDA's limits.
#include <catch2/generators/catch_generators.hpp>

#include "tests/gpu/own_context.h"

namespace halograd::testing {
namespace {

struct Launches : OwnContext {
  /// Of the call and of its backward pass.
  static size_t count(const std::function<Tensor(const Tensors&)>& call,
                      const std::vector<Sizes>& shapes, DType dtype = DType::F32) {
    Tensors inputs;
    for (const Sizes& shape : shapes) inputs.push_back(unwritten(shape, dtype).with_grad());
    const Recording recording;
    const Tensor output = call(inputs);
    grad({output}, inputs,
         {.grad_outputs = {unwritten(output.shape(), dtype)}, .allow_views = true});
    const std::vector<driver_double::Call> launches = recording.calls("cuLaunchKernel");
    for (const driver_double::Call& launch : launches) CHECK(launch.result == cuda::kSuccess);
    return launches.size();
  }

  driver_double::NoExecution no_execution;
};

Tensor of_relu(const Tensors& x) { return relu(x[0]); }
Tensor of_add(const Tensors& x) { return add(x[0], x[1]); }
Tensor of_row_sum(const Tensors& x) { return sum(x[0], {1}); }
Tensor of_column_sum(const Tensors& x) { return sum(x[0], {0}); }
Tensor of_softmax(const Tensors& x) { return _softmax(x[0], 1); }
Tensor of_cumsum(const Tensors& x) { return cumsum(x[0], 1); }
Tensor of_mm(const Tensors& x) { return mm(x[0], x[1]); }
Tensor of_bmm(const Tensors& x) { return bmm(x[0], x[1]); }
Tensor of_convolution(const Tensors& x) { return convolution(x[0], x[1], {}, {1}, {1}); }

TEST_CASE_METHOD(Launches, "f16 and bf16 need no more launches than f32") {
  const DType dtype = GENERATE(DType::F16, DType::BF16);
  const Sizes shape{300, 520};
  CHECK(count(of_relu, {shape}, dtype) == 2);
  for (const auto call : {of_row_sum, of_column_sum, of_softmax})
    CHECK(count(call, {shape}, dtype) == count(call, {shape}));
  const std::vector<Sizes> factors{shape, {520, 70}};
  CHECK(count(of_mm, factors, dtype) == count(of_mm, factors));
  const std::vector<Sizes> layer{{4, 16, 20, 20}, {32, 16, 3, 3}};
  CHECK(count(of_convolution, layer, dtype) == count(of_convolution, layer));
}

TEST_CASE_METHOD(Launches, "an empty tensor launches nothing") {
  CHECK(count(of_relu, {{0, 5}}) == 0);
  CHECK(count(of_softmax, {{0, 5}}) == 0);
}

TEST_CASE_METHOD(Launches, "a long sum is split across blocks") {
  const Recording recording;
  sum(unwritten({1 << 24}));
  CHECK(recording.calls("cuLaunchKernel").at(0).blocks[0] >= 100);
}

TEST_CASE_METHOD(Launches, "many short sums, and a layer norm, take one launch each") {
  const Recording recording;
  sum(unwritten({100000, 5}), {1});
  sum(unwritten({5, 100000}), {0});
  native_layer_norm(unwritten({512, 768}), {768}, {}, {}, 1e-5);
  CHECK(recording.calls("cuLaunchKernel").size() == 3);
}

TEST_CASE_METHOD(Launches, "a kernel is compiled for each format, but not for each size") {
  const Recording recording;
  for (const int64_t size : {1 << 20, 3 << 20, 5 << 20}) relu(unwritten({size}));
  CHECK(recording.calls("cuModuleLoadDataEx").size() == 1);
  relu(unwritten({1 << 20}, DType::BF16));
  CHECK(recording.calls("cuModuleLoadDataEx").size() == 2);
}

TEST_CASE_METHOD(OwnContext, "kernels with their small arguments written in give the same values") {
  const int64_t columns = GENERATE(5, 8, 260, 263);
  const int64_t rows = 40000 / columns;
  Floats values(rows * columns);
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = static_cast<float>(index % 31) - 9;
  const Tensor x = Tensor::from(values, {rows, columns}).to(GENERATE(DType::F32, DType::BF16));
  const auto results = [](const Tensor& input) {
    const Tensor shifted = add(input, input.narrow(0, 1, 1));
    return std::array{relu(shifted).to(DType::F32).to_vector<float>(),
                      amax(shifted, {1}).to(DType::F32).to_vector<float>()};
  };
  CHECK(results(x.to(kCuda)) == results(x));
}

TEST_CASE_METHOD(Launches, "huge and lopsided tensors stay within the limits") {
  constexpr int64_t kLongest = (int64_t{1} << 31U) - (1 << 20U) - 1;
  const Sizes shape = GENERATE_COPY(Sizes{1, 1}, Sizes{1, kLongest}, Sizes{INT32_MAX, 1},
                                    Sizes{700000001, 3}, Sizes{3, 700000001}, Sizes{65537, 32767});
  CAPTURE(shape);
  for (const auto call : {of_relu, of_softmax, of_cumsum}) CHECK(count(call, {shape}) >= 2);
  for (const auto call : {of_row_sum, of_column_sum}) CHECK_NOTHROW(count(call, {shape}));
  CHECK(count(of_add, {shape, {shape[1]}}) >= 1);
}

TEST_CASE_METHOD(Launches, "more than 2^31 elements are cut into pieces") {
  CHECK(count(of_relu, {{(int64_t{1} << 32U) + 5}}, DType::F16) >= 6);
  CHECK(count(of_row_sum, {{70001, 70001}}, DType::F16) >= 3);
}

TEST_CASE_METHOD(Launches, "contractions with a huge side or batch stay within the limits") {
  constexpr int64_t kHuge = 300000007;
  CHECK(count(of_mm, {{kHuge, 2}, {2, 3}}) >= 3);
  CHECK(count(of_mm, {{3, kHuge}, {kHuge, 2}}) >= 3);
  CHECK(count(of_mm, {{3, 2}, {2, kHuge}}) >= 3);
  CHECK(count(of_mm, {{40001, 40003}, {40003, 40005}}) >= 3);
  CHECK(count(of_bmm, {{kHuge, 2, 2}, {kHuge, 2, 2}}) >= 3);
  CHECK(count(of_convolution, {{1000003, 3, 9, 9}, {5, 3, 3, 3}}) >= 3);
  CHECK(count(of_convolution, {{1, 2, 20011, 20011}, {2, 2, 3, 3}}) >= 3);
}

}  // namespace
}  // namespace halograd::testing
