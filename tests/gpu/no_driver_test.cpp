// A program of its own, as the others have the double loaded.
#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "halograd/ops.h"

namespace halograd {
namespace {

TEST_CASE("with no driver, CUDA is refused each time and the CPU works") {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) SKIP("this machine has NVIDIA's driver");
  const Tensor x = Tensor::from<float>({-1, 2}, {2});
  const Device cuda = Device::parse("cuda");
  const auto names_driver = Catch::Matchers::ContainsSubstring("libcuda.so.1");
  CHECK_THROWS_WITH(x.to(cuda), names_driver);
  CHECK_THROWS_WITH(synchronize(cuda), names_driver);
  CHECK_THROWS_WITH(relu(Tensor::borrow(x.raw_data(), {2}, {}, DType::F32, cuda)), names_driver);
  CHECK(relu(x).to_vector<float>() == std::vector<float>{0, 2});
}

}  // namespace
}  // namespace halograd
