// Tensors on a device: their memory, and copies to, from and within it.
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "halograd/runtime.h"
#include "tests/api/on_device.h"

namespace halograd::testing {
namespace {

TEST_CASE("every dtype goes to the device and back, and is filled there") {
  const DType dtype = GENERATE(from_range(kAllDTypes));
  const Sizes shape = GENERATE(Sizes{}, Sizes{3, 5}, Sizes{0, 2});
  const Tensor values = pattern(shape, 0, DType::F32).to(dtype);
  CHECK(there(values).device() == test_device());
  CHECK(there(values).to_vector<double>() == values.to_vector<double>());
  for (const double value : {0.0, 3.1}) {
    CHECK(Tensor::full(shape, value, dtype, test_device()).to_vector<double>() ==
          Tensor::full(shape, value, dtype).to_vector<double>());
  }
}

TEST_CASE("a copy between devices keeps the order of dimensions") {
  const Tensor values = pattern({2, 3, 4}).permute({2, 0, 1});
  CHECK(there(values).strides() == values.strides());
  CHECK(there(values).to(Device()).strides() == values.strides());
  CHECK(difference(there(values).to(Device()), values) == "");
}

TEST_CASE("copy_from takes any layouts and dtypes on either side") {
  using View = std::function<Tensor(const Tensor&)>;
  const std::vector<View> views{[](const Tensor& t) { return t.narrow(0, 1, 5); },
                                [](const Tensor& t) { return t.narrow(0, 1, 5).t(); },
                                [](const Tensor& t) { return t.reshape({5, 7}).narrow(1, 2, 5); },
                                [](const Tensor& t) { return t.narrow(0, 3, 1); },
                                [](const Tensor& t) { return t.narrow(0, 3, 1).narrow(1, 2, 1); }};
  const Device to = GENERATE(Device(), test_device());
  const Device from = GENERATE(Device(), test_device());
  const DType dtype = GENERATE(DType::F32, DType::F16);
  const Tensor source = pattern({7, 5}, 1, dtype);
  for (size_t written = 0; written < 3; ++written) {
    for (size_t read = 0; read < views.size(); ++read) {
      CAPTURE(to.name(), from.name(), dtype, written, read);
      const Tensor wanted = pattern({7, 5}, 2, DType::F32);
      const Tensor found = wanted.clone().to(to);
      views[written](wanted).copy_from(views[read](source));
      views[written](found).copy_from(views[read](source.to(from)));
      CHECK(elements(found) == elements(wanted));
    }
  }
}

TEST_CASE("copies within the device convert, transpose and take any rank") {
  check_as_on_cpu({pattern({2, 19, 3, 2, 33}, 0, DType::F32)}, [](const Tensors& in) {
    const Tensor shifted = in[0].clone().reshape({-1});
    shifted.narrow(0, 1, 100).copy_from(shifted.narrow(0, 0, 100));
    return Tensors{in[0].permute({4, 2, 0, 3, 1}).contiguous(),
                   in[0].to(DType::BF16).to(DType::F16), in[0].to(DType::I8),
                   in[0].narrow(4, 1, 30).clone(), shifted};
  });
}

TEST_CASE("an address within a tensor can be borrowed") {
  const Tensor whole = there(vector_of({1, 2, 3, 4}));
  const Tensor backwards = Tensor::borrow(static_cast<double*>(whole.raw_data()) + 3, {3}, {-1},
                                          DType::F64, test_device());
  CHECK(elements(backwards) == Values{4, 3, 2});
  CHECK(elements(neg(backwards)) == Values{-4, -3, -2});
  CHECK(whole.narrow(0, 2, 1).item() == 3);
}

TEST_CASE("a copy may reach further than a kernel counts", "[large]") {
  constexpr int64_t kFar = int64_t{1} << 30;
  const Tensor spread =
      Tensor::empty_strided({2, 2}, {kFar, kFar - 4096}, DType::U8, test_device());
  spread.copy_from(Tensor::from<uint8_t>({1, 2, 3, 4}, {2, 2}));
  CHECK(elements(spread) == Values{1, 2, 3, 4});
  release_cached_memory();
}

TEST_CASE("freed memory is used again, and too much is refused") {
  release_cached_memory();
  const void* first = Tensor::empty({1000}, DType::F32, test_device()).raw_data();
  CHECK(Tensor::empty({999}, DType::F32, test_device()).raw_data() == first);
  CHECK(error_kind([] { Tensor::empty({int64_t{1} << 50}, DType::F32, test_device()); }) ==
        ErrorKind::OutOfMemory);
  CHECK(there(scalar(2)).item() == 2);
}

TEST_CASE("a child of fork() is refused the device, and keeps the CPU") {
  Tensor inherited = there(vector_of({1, 2}));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = error_kind([&] { neg(inherited); }) == ErrorKind::Unsupported;
    inherited = {};
    release_cached_memory();
    _exit(refused && neg(scalar(1)).item() == -1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace halograd::testing
