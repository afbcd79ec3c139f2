// Bad indices, mixed devices, and failures of the driver.
#include <catch2/generators/catch_generators.hpp>

#include "tests/gpu/own_context.h"

namespace halograd::testing {
namespace {

using driver_double::Failure;

TEST_CASE_METHOD(OwnContext, "a bad index is reported at the next wait, and only once") {
  // An access through it would be a fault, which the double reports as the driver's error.
  const int64_t bad = GENERATE(as<int64_t>(), 3, -1, int64_t{1} << 40U);
  CAPTURE(bad);
  const Tensor x = on_device({1, 2, 3});
  const Tensor indices = on_device<int64_t>({0, bad});

  const Tensor gathered = index_select(x, 0, indices);
  const Error at_copy = error_of([&] { (void)gathered.to_vector<float>(); });
  CHECK(at_copy.kind() == ErrorKind::IndexOutOfRange);
  CHECK_THAT(at_copy.what(),
             StartsWith("index_select: index: ") && ContainsSubstring(std::to_string(bad)));

  const Tensor scattered = index_add(x, 0, indices, on_device({10, 20}));
  CHECK_THROWS_WITH(synchronize(kCuda), StartsWith("index_add: index: "));
  CHECK(scattered.to_vector<float>() == Floats{11, 2, 3});
}

TEST_CASE_METHOD(OwnContext, "a bad index on another stream is reported by synchronize") {
  {
    const UseStream use(kCuda, new_stream());
    index_select(on_device({1, 2, 3}), 0, on_device<int64_t>({7}));
  }
  CHECK_THROWS_WITH(synchronize(kCuda), StartsWith("index_select: index: "));
}

TEST_CASE_METHOD(OwnContext, "a bad index is not lost among thousands of later calls") {
  const Tensor x = on_device({1, 2, 3});
  const Tensor good = on_device<int64_t>({1});
  index_select(x, 0, on_device<int64_t>({7}));
  for (int call = 0; call < 9000; ++call) index_select(x, 0, good);
  CHECK_THROWS_WITH(synchronize(kCuda), ContainsSubstring("the index 7"));
}

TEST_CASE_METHOD(OwnContext, "mixed devices are refused before any launch") {
  const Device other = GENERATE(Device{}, kSecondCuda);
  const Tensor x = on_device({1, 2});
  const Tensor y = on_device({1, 2}, other);
  const Recording recording;
  const Error error = error_of([&] { add(x, y); });
  CHECK(error.kind() == ErrorKind::InvalidArgument);
  CHECK_THAT(error.what(), StartsWith("add: ") && ContainsSubstring("other") &&
                               ContainsSubstring(other.name()) && ContainsSubstring(kCuda.name()));
  CHECK(recording.calls("cuLaunchKernel").empty());
}

TEST_CASE("a device that the driver lacks is refused") {
  CHECK_THROWS_WITH(on_device({1}, Device::parse("cuda:2")), ContainsSubstring("cuda:2"));
}

TEST_CASE_METHOD(OwnContext,
                 "a failure of the driver names the op, and leaves the runtime usable") {
  const std::string function = GENERATE("cuCtxGetCurrent", "cuModuleLoadDataEx",
                                        "cuModuleGetFunction", "cuLaunchKernel", "cuMemAlloc_v2");
  CAPTURE(function);
  const Tensor x = on_device({-1, 2});
  {
    const Failure failure(function, driver_double::kLaunchOutOfResources);
    const Error error = error_of([&] { relu(x); });
    CHECK(error.kind() == ErrorKind::Device);
    CHECK_THAT(error.what(), StartsWith("relu: ") && ContainsSubstring("LAUNCH_OUT_OF_RESOURCES"));
  }
  CHECK(relu(x).to_vector<float>() == Floats{0, 2});
}

TEST_CASE_METHOD(OwnContext, "a failed second launch does not leak the kernel's scratch") {
  const driver_double::NoExecution no_execution;
  const Tensor x = unwritten({1 << 24});
  sum(x);
  const Recording recording;
  for (int repeat = 0; repeat < 3; ++repeat) {
    const Failure failure("cuLaunchKernel", driver_double::kLaunchOutOfResources, 1);
    CHECK_THROWS_WITH(sum(x), StartsWith("sum: "));
  }
  CHECK(recording.calls("cuMemAlloc").empty());
}

TEST_CASE_METHOD(OwnContext, "cached memory is given back before memory runs out") {
  constexpr int64_t kGibibyte = int64_t{1} << 30U;
  unwritten({50 * kGibibyte}, DType::U8);
  const Tensor larger = unwritten({60 * kGibibyte}, DType::U8);
  CHECK(error_of([] { unwritten({30 * kGibibyte}, DType::U8); }).kind() == ErrorKind::OutOfMemory);
}

TEST_CASE_METHOD(OwnContext, "a kernel's fault is reported at the next wait") {
  const Tensor small = unwritten({4});
  relu(Tensor::borrow(small.raw_data(), {100000}, {}, DType::F32, kCuda));
  const Error error = error_of([] { synchronize(kCuda); });
  CHECK(error.kind() == ErrorKind::Device);
  CHECK_THAT(error.what(), ContainsSubstring("ILLEGAL_ADDRESS"));
}

}  // namespace
}  // namespace halograd::testing
