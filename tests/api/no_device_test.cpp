// What is said of devices that cannot be used. None of it needs a driver or a device's pack.
#include <catch2/generators/catch_generators.hpp>

#include "halograd/ops_c.h"
#include "halograd/runtime.h"
#include "namesakes/ops.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

/// No machine has so many, if it has a driver at all.
constexpr Device kAbsentCuda{Device::Kind::Cuda, 63};
constexpr Device kAbsentOpenCl{Device::Kind::OpenCl, 63};

Tensor said_to_be_on(Device device, const Sizes& shape = {2}) {
  static std::array<double, 2> unread{};
  return Tensor::borrow(unread.data(), shape, {}, DType::F64, device);
}

TEST_CASE("devices have names") {
  CHECK(Device::parse("cpu") == Device());
  CHECK(Device::parse("cuda") == Device{Device::Kind::Cuda, 0});
  CHECK(Device::parse("opencl:63") == kAbsentOpenCl);
  for (const char* name : {"cpu", "cuda:0", "opencl:12"}) CHECK(Device::parse(name).name() == name);
  for (const std::string name : {"", "gpu", "cuda:", "cuda:-1", "cuda:64", "cuda:1x", "cpu:1"})
    CHECK_REFUSED(Device::parse(name), "device: '" + name + "'");
}

TEST_CASE("a device that cannot exist is refused") {
  const Device device = GENERATE(Device{Device::Kind::Cuda, -1}, Device{Device::Kind::OpenCl, 64},
                                 Device{Device::Kind::Cpu, 1}, Device{Device::Kind{9}, 0});
  CHECK_REFUSED(Tensor::empty({1}, DType::F32, device), "empty: device: there can be no device");
  CHECK_REFUSED(said_to_be_on(device), "borrow: device");
  CHECK_REFUSED(vector_of({1}).to(device), "to: device");
  CHECK_REFUSED(synchronize(device), "synchronize: device");
  CHECK_REFUSED(UseDevice{device}, "UseDevice: device");
  CHECK_REFUSED(UseStream(device, nullptr), "UseStream: device");
}

TEST_CASE("a missing driver or device is an error, and the CPU still works") {
  const Device device = GENERATE(kAbsentCuda, kAbsentOpenCl);
  CHECK_REFUSED(Tensor::zeros({1}, DType::F32, device), "empty: device: " + device.name());
  CHECK_REFUSED(vector_of({1, 2}).to(device), "to: device: " + device.name());
  CHECK_REFUSED(said_to_be_on(device).to_vector<double>(), "copy: source: " + device.name());
  CHECK_THROWS_WITH(neg(said_to_be_on(device)),
                    StartsWith("neg: ") && ContainsSubstring(device.name()));
  CHECK(error_kind([&] { synchronize(device); }) == ErrorKind::Unsupported);
  release_cached_memory();
  synchronize(Device());
  CHECK(neg(scalar(2)).item() == -2);
}

TEST_CASE("a missing pack is named, with the target that builds it") {
  CHECK_THROWS_WITH(namesakes::sub(said_to_be_on(kAbsentCuda)),
                    StartsWith("sub: input: cuda:63") &&
                        ContainsSubstring("namesakes.cuda.hgpack") &&
                        ContainsSubstring("namesakes_cuda_pack"));
}

TEST_CASE("a call on several devices is refused, and names both arguments") {
  const Tensor here = vector_of({1, 2});
  const Tensor there = said_to_be_on(kAbsentCuda);
  CHECK_REFUSED(mul(here, there), "mul: self: is on cpu, but other is on cuda:63");
  CHECK_REFUSED(mul(there, here), "mul: other: is on cpu, but self is on cuda:63");
  CHECK_REFUSED(mul(there, said_to_be_on({Device::Kind::Cuda, 62}, {})),
                "mul: other: is on cuda:62, but self is on cuda:63");
  CHECK_REFUSED(cat({there, said_to_be_on(kAbsentOpenCl)}), "cat: tensors: is on opencl:63");
  CHECK(error_kind([&] { mul(here, there); }) == ErrorKind::InvalidArgument);

  const Op op = Op::find("neg");
  CHECK_REFUSED(op.call_into({here}, {there}), "neg: out: is on cuda:63, but the call is on cpu");
  CHECK_REFUSED(op.vjp({here}, {}, {{there}}), "neg: grad_out: is on cuda:63");
  CHECK_REFUSED(op.jvp({here}, {}, {{there}}), "neg: d_self: is on cuda:63");
  const Tensor x = here.with_grad();
  CHECK_REFUSED(grad({neg(x)}, {x}, {.grad_outputs = {there}}),
                "grad: grad_outputs[0]: is on cuda");
}

TEST_CASE("the host is given no typed pointer into a device") {
  const Tensor there = said_to_be_on(kAbsentCuda);
  CHECK(there.narrow(0, 1, 1).device() == kAbsentCuda);
  CHECK_REFUSED(there.data<double>(), "data: self: is on cuda:63");
}

TEST_CASE("C reports a device that it cannot use") {
  double value = 1;
  const hg_tensor here{&value, {HG_CPU, 0}, 0, {HG_FLOAT, 64, 1}};
  hg_tensor there = here;
  there.device = {HG_CUDA, 63};
  CHECK(halograd_neg(&there, &there) == HG_UNSUPPORTED);
  CHECK_THAT(hg_last_error(), StartsWith("neg: ") && ContainsSubstring("cuda:63"));
  CHECK(halograd_neg(&here, &there) == HG_INVALID_ARGUMENT);
  CHECK(hg_synchronize(there.device) == HG_UNSUPPORTED);
  CHECK(hg_synchronize(here.device) == HG_OK);
  CHECK(hg_set_stream(there.device, nullptr) == HG_OK);
  CHECK(hg_set_stream(here.device, nullptr) == HG_INVALID_ARGUMENT);
  CHECK(hg_set_stream({HG_CUDA, 64}, nullptr) == HG_INVALID_ARGUMENT);
  CHECK(value == 1);
}

}  // namespace
}  // namespace halograd::testing
