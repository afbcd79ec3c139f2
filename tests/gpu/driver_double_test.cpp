// The host's tests prove something only if the double refuses what the driver refuses.
#include <catch2/catch_test_macros.hpp>

#include "tests/gpu/driver_double/control.h"

namespace {

using namespace driver_double;
using namespace halograd::internal::cuda;

constexpr const char* kStoreSeven = R"(.version 7.0 .target sm_80 .address_size 64
  .visible .entry seven(.param .u64 out) {
    .reg .b64 %out;
    ld.param.u64 %out, [out];
    st.global.u32 [%out], 7;
  })";

struct InContext {
  InContext() {
    REQUIRE(cuInit(0) == kSuccess);
    REQUIRE(cuCtxCreate_v2(&context, 0, 0) == kSuccess);
    REQUIRE(cuModuleLoadDataEx(&module, kStoreSeven, 0, nullptr, nullptr) == kSuccess);
    REQUIRE(cuModuleGetFunction(&function, module, "seven") == kSuccess);
    REQUIRE(cuMemAlloc_v2(&memory, 4) == kSuccess);
  }
  ~InContext() { cuCtxDestroy_v2(context); }

  Result launch(Address to, Handle stream = nullptr, unsigned blocks_y = 1, unsigned threads = 1,
                unsigned shared = 0) const {
    void* argument = &to;
    return cuLaunchKernel(function, 1, blocks_y, 1, threads, 1, 1, shared, stream, &argument,
                          nullptr);
  }
  [[nodiscard]] int read(Handle stream) const {
    int value = 0;
    REQUIRE(cuMemcpyDtoHAsync_v2(&value, memory, 4, stream) == kSuccess);
    return value;
  }

  Handle context = nullptr;
  Handle module = nullptr;
  Handle function = nullptr;
  Address memory = 0;
};

TEST_CASE_METHOD(InContext, "a stream sees another's work only after waiting for it") {
  Handle stream = nullptr;
  Handle event = nullptr;
  REQUIRE(cuStreamCreate(&stream, 1) == kSuccess);
  REQUIRE(cuEventCreate(&event, 0) == kSuccess);
  REQUIRE(launch(memory, stream) == kSuccess);
  REQUIRE(cuEventRecord(event, stream) == kSuccess);
  CHECK(read(nullptr) == -1);
  REQUIRE(cuStreamWaitEvent(nullptr, event, 0) == kSuccess);
  CHECK(read(nullptr) == 7);
}

TEST_CASE_METHOD(InContext, "launches beyond CUDA's limits are refused") {
  CHECK(launch(memory, nullptr, 0) == kInvalidValue);
  CHECK(launch(memory, nullptr, 65536) == kInvalidValue);
  CHECK(launch(memory, nullptr, 1, 1025) == kInvalidValue);
  CHECK(launch(memory, nullptr, 1, 1, (48 << 10) + 1) == kInvalidValue);
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == kInvalidValue);
}

TEST_CASE_METHOD(InContext, "handles and memory belong to their context") {
  const InContext other;
  CHECK(launch(memory) == kInvalidHandle);
  CHECK(other.launch(memory) == kSuccess);
  CHECK(cuCtxSynchronize() == kIllegalAddress);
}

TEST_CASE_METHOD(InContext, "a fault spoils its context for good") {
  CHECK(launch(memory + 4) == kSuccess);
  CHECK(cuStreamSynchronize(nullptr) == kIllegalAddress);
  CHECK(launch(memory) == kIllegalAddress);
}

TEST_CASE_METHOD(InContext, "captured work runs at each replay, and not before") {
  Handle stream = nullptr;
  Handle graph = nullptr;
  Handle executable = nullptr;
  REQUIRE(cuStreamCreate(&stream, 1) == kSuccess);
  REQUIRE(cuStreamBeginCapture_v2(stream, kGlobalCapture) == kSuccess);
  REQUIRE(launch(memory, stream) == kSuccess);
  REQUIRE(cuStreamEndCapture(stream, &graph) == kSuccess);
  REQUIRE(cuGraphInstantiateWithFlags(&executable, graph, 0) == kSuccess);
  CHECK(read(stream) == -1);
  for (int replay = 0; replay < 2; ++replay) {
    REQUIRE(cuMemsetD32Async(memory, 0, 1, stream) == kSuccess);
    REQUIRE(cuGraphLaunch(executable, stream) == kSuccess);
    CHECK(read(stream) == 7);
  }
}

TEST_CASE_METHOD(InContext, "a wait spoils a capture, and so does an allocation unless relaxed") {
  Handle stream = nullptr;
  Handle other = nullptr;
  Address more = 0;
  REQUIRE(cuStreamCreate(&stream, 1) == kSuccess);
  const auto spoils = [&](const auto& call) {
    REQUIRE(cuStreamBeginCapture_v2(stream, kGlobalCapture) == kSuccess);
    const bool is_refused = call() == kCaptureUnsupported;
    CHECK(cuStreamEndCapture(stream, &other) == (is_refused ? kCaptureInvalidated : kSuccess));
    return is_refused;
  };
  const auto allocate = [&] { return cuMemAlloc_v2(&more, 4); };
  CHECK(spoils(allocate));
  CHECK(spoils([&] { return cuMemAllocHost_v2(&other, 4); }));
  CHECK(spoils([&] { return cuModuleLoadDataEx(&other, kStoreSeven, 0, nullptr, nullptr); }));
  int mode = kRelaxedCapture;
  REQUIRE(cuThreadExchangeStreamCaptureMode(&mode) == kSuccess);
  CHECK_FALSE(spoils(allocate));
  CHECK(spoils([&] { return cuStreamSynchronize(stream); }));
  CHECK(spoils(cuCtxSynchronize));
  REQUIRE(cuThreadExchangeStreamCaptureMode(&mode) == kSuccess);
}

TEST_CASE_METHOD(InContext, "bad modules, names, ranges and contexts are refused") {
  CHECK(cuModuleGetFunction(&function, module, "eight") == kNotFound);
  CHECK(cuModuleLoadDataEx(&module, "__kernel void f() {}", 0, nullptr, nullptr) == kInvalidPtx);
  CHECK(cuMemsetD32Async(memory, 0, 2, nullptr) == kInvalidValue);
  CHECK(cuMemFree_v2(memory + 1) == kInvalidValue);
  REQUIRE(cuCtxPopCurrent_v2(nullptr) == kSuccess);
  CHECK(cuMemAlloc_v2(&memory, 4) == kInvalidContext);
}

}  // namespace
