// Whose context and stream the runtime uses, and what it does there unasked.
#include <thread>

#include "halograd/runtime.h"
#include "tests/gpu/own_context.h"

namespace halograd::testing {
namespace {

/// A gather, a contraction, a norm and a split sum, and their gradients.
struct TrainingStep {
  Tensor table = Tensor::full({10, 8}, 0.5, DType::F32, kCuda).with_grad();
  Tensor weight = Tensor::full({8, 16}, 0.25, DType::F32, kCuda).with_grad();
  Tensor indices = on_device<int64_t>(Sizes(2000, 3));

  void operator()() const {
    const Tensor hidden = relu(mm(embedding(table, indices), weight));
    const auto [normed, mean, rstd] = native_layer_norm(hidden, {16});
    grad({sum(add(normed, 1))}, {table, weight});
  }
};

Handle current_context() {
  Handle context = nullptr;
  REQUIRE(cuda::cuCtxGetCurrent(&context) == cuda::kSuccess);
  return context;
}

TEST_CASE_METHOD(OwnContext, "all work goes to the caller's context and stream") {
  Handle stream = new_stream();
  const UseStream use(kCuda, stream);
  const Recording recording;
  TrainingStep()();
  CHECK(recording.calls("cuLaunchKernel").size() > 5);
  for (const char* work : {"cuLaunchKernel", "cuMemcpy", "cuMemset"}) {
    for (const driver_double::Call& call : recording.calls(work)) {
      INFO(call.function);
      CHECK((call.context == context && call.stream == stream));
    }
  }
  CHECK(recording.calls("cuDevicePrimaryCtxRetain").empty());
  CHECK(current_context() == context);
}

TEST_CASE("with no context, the primary one is used and not left current") {
  REQUIRE(cuda::cuInit(0) == cuda::kSuccess);
  Handle primary = nullptr;
  REQUIRE(cuda::cuDevicePrimaryCtxRetain(&primary, 0) == cuda::kSuccess);
  const Recording recording;
  CHECK(relu(on_device({-1, 2})).to_vector<float>() == Floats{0, 2});
  CHECK(recording.calls("cuLaunchKernel").at(0).context == primary);
  CHECK(current_context() == nullptr);
}

TEST_CASE_METHOD(OwnContext, "a tensor on another device gets that device's context") {
  const Recording recording;
  CHECK(relu(on_device({-1, 2}, kSecondCuda)).to(kCuda).to_vector<float>() == Floats{0, 2});
  CHECK(recording.calls("cuLaunchKernel").at(0).context != context);
  CHECK(current_context() == context);
}

TEST_CASE_METHOD(OwnContext, "a stream is set for one thread alone") {
  const Tensor x = on_device({1, 2});
  const UseStream use(kCuda, new_stream());
  const Recording recording;
  std::thread([&] {
    cuda::cuCtxPushCurrent_v2(context);
    relu(x);
  }).join();
  CHECK(recording.calls("cuLaunchKernel").at(0).stream == nullptr);
}

TEST_CASE_METHOD(OwnContext, "nothing is copied to the host or awaited unasked") {
  const TrainingStep step;
  const Recording recording;
  step();
  for (const char* waiting : {"cuMemcpyDtoH", "cuMemcpyHtoD", "cuStreamSynchronize",
                              "cuCtxSynchronize", "cuEventSynchronize", "cuMemFree"}) {
    INFO(waiting);
    CHECK(recording.calls(waiting).empty());
  }
}

TEST_CASE_METHOD(OwnContext, "a repeated step allocates and loads nothing") {
  const TrainingStep step;
  const driver_double::NoExecution no_execution;
  step();
  step();
  const Recording recording;
  for (int repeat = 0; repeat < 20; ++repeat) step();
  CHECK(recording.calls("cuMemAlloc").empty());
  CHECK(recording.calls("cuMemFree").empty());
  CHECK(recording.calls("cuModule").empty());
}

TEST_CASE_METHOD(OwnContext, "cached memory can be given back") {
  release_cached_memory();
  const size_t before = driver_double::allocated_bytes();
  unwritten({1000});
  CHECK(driver_double::allocated_bytes() > before);
  release_cached_memory();
  CHECK(driver_double::allocated_bytes() == before);
}

TEST_CASE_METHOD(OwnContext, "memory that another stream still reads is not overwritten") {
  Tensor x = on_device({1, 2});
  Tensor doubled;
  Handle stream = new_stream();
  {
    const UseStream use(kCuda, stream);
    doubled = add(x, x);
  }
  const void* memory = x.raw_data();
  x = Tensor();
  const Tensor successor = on_device({50, 60});
  REQUIRE(successor.raw_data() == memory);
  const UseStream use(kCuda, stream);
  CHECK(doubled.to_vector<float>() == Floats{2, 4});
}

}  // namespace
}  // namespace halograd::testing
