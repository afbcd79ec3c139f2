// Calls and the tape on a device, beside the CPU. The generated checks cover each op's kernels.
#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "tests/api/on_device.h"

namespace halograd::testing {
namespace {

TEST_CASE("ops take any strides, and mixed dtypes") {
  const DType dtype = GENERATE(DType::F32, DType::F16, DType::BF16, DType::I16);
  check_as_on_cpu({pattern({6, 6}).to(dtype), pattern({2, 3, 2, 3, 2}, 1, DType::F32)},
                  [](const Tensors& in) {
                    const Tensor& x = in[0];
                    return Tensors{add(x, x.t()),
                                   add(x.narrow(1, 1, 5), x.narrow(1, 0, 1)),
                                   add(x, in[1].reshape({2, 6, 6})),
                                   add(in[1], in[1].permute({4, 3, 2, 1, 0})),
                                   cat({x, x.t()}, 1),
                                   sum(x.narrow(0, 0, 0), {0}),
                                   neg(x.narrow(0, 0, 0))};
                  });
}

TEST_CASE("numbers reach the device, each call with its own") {
  const DType dtype = GENERATE(DType::F64, DType::F32, DType::BF16, DType::I64, DType::U8);
  check_as_on_cpu({mul(pattern({9}), 20).to(DType::I64).to(dtype)}, [](const Tensors& in) {
    return Tensors{mul(in[0], 0.1), mul(in[0], 0.3), mul(in[0], -3), mul(in[0], true),
                   lt(in[0], 2.5)};
  });
}

TEST_CASE("a tensor of no dimensions on the CPU counts as a number, and gets its gradient") {
  const Tensor factor = scalar(3).with_grad();
  const Tensor x = there(vector_of({1, 2}));
  const Tensor product = mul(factor, x);
  CHECK(product.device() == test_device());
  CHECK(elements(product) == Values{3, 6});
  const Tensor gradient = grad({sum(product)}, {factor})[0];
  CHECK(gradient.device() == Device());
  CHECK(gradient.item() == 3);
  CHECK(elements(Op::find("mul").jvp({scalar(3), x}, {}, {{scalar(10)}})[0][0]) == Values{10, 20});
}

TEST_CASE("an op with no tensor runs on the device in use, or on that of its output") {
  const Op op = Op::find("arange");
  const Arguments arguments{0, 3};
  {
    const UseDevice device(test_device());
    CHECK(op(arguments)[0].device() == test_device());
    CHECK(elements(op(arguments)[0]) == Values{0, 1, 2});
    CHECK(neg(scalar(1)).device() == Device());
  }
  const Tensor on_cpu = op(arguments)[0];
  CHECK(on_cpu.device() == Device());
  const Tensor out = Tensor::zeros({3}, on_cpu.dtype(), test_device());
  op.call_into(arguments, {out});
  CHECK(elements(out) == Values{0, 1, 2});
}

TEST_CASE("given outputs may overlap the inputs") {
  check_as_on_cpu({pattern({5, 5})}, [](const Tensors& in) {
    const Tensor x = in[0].clone();
    Op::find("add").call_into({x, x.t()}, {x});
    Op::find("mm").call_into({x, x}, {x.t()});
    return Tensors{x};
  });
}

TEST_CASE("the tape follows views, sums paths, and fills what is unused") {
  check_as_on_cpu({pattern({4, 6}), pattern({3}, 1), pattern({2}, 2)}, [](const Tensors& in) {
    const Tensors leaves{in[0].with_grad(), in[1].with_grad(), in[2].with_grad()};
    const Tensor part = leaves[0].t().narrow(0, 1, 3).reshape({4, 3});
    const Tensor loss = add(sum(mul(part, leaves[1].expand({4, 3}))), sum(mul(part, part)));
    return grad({loss}, leaves, {.allow_unused = true});
  });
}

TEST_CASE("the tape follows a tensor from one device to another") {
  const Tensor x = vector_of({1, 2}).with_grad();
  const Tensor y = there(x);
  const Tensor loss = sum(mul(mul(y, y).to(Device()), x));
  const Tensor first = grad({loss}, {x}, {.create_graph = true})[0];
  CHECK(first.device() == Device());
  CHECK(elements(first) == Values{3, 12});
  CHECK(elements(grad({sum(first)}, {x})[0]) == Values{6, 12});
}

TEST_CASE("composite rules make their constants on the device") {
  const Tensors inputs{pattern({3, 4}), pattern({4, 4}, 1), classes({0, 3, 1})};
  const auto to_second_order = [](const Tensors& in) {
    const Tensor x = in[0].with_grad();
    const Tensor scores = _log_softmax(mul(relu(mm(x, in[1])), 0.5), 1);
    const Tensor loss = nll_loss_forward(scores, in[2]).output;
    const Tensor first = grad({loss}, {x}, {.create_graph = true})[0];
    return Tensors{loss, first, grad({sum(mul(first, first))}, {x})[0]};
  };
  check_as_on_cpu(inputs, to_second_order, 1e-14);
}

TEST_CASE("an optimizer updates its states there, and reads its step on the CPU") {
  const auto step = [](const Tensors& in, const Tensor& count) {
    const Tensors states{in[0].clone(), in[1].clone(), mul(in[1], in[1])};
    _fused_adamw_({states[0]}, {in[1]}, {states[1]}, {states[2]}, {}, {count});
    return Tensors(states);
  };
  check_as_on_cpu(
      {pattern({70}), pattern({70}, 1)}, [&](const Tensors& in) { return step(in, scalar(2)); },
      1e-14);
  const Tensor x = there(pattern({70}));
  CHECK_REFUSED(step({x, x}, there(scalar(2))), "_fused_adamw_: state_steps: is read as a number");
}

TEST_CASE("a mask may lie on either side") {
  const Tensor x = there(vector_of({1, 2, 3}));
  const Tensor mask = lt(vector_of({0, 1, 0}), 0.5);
  CHECK(elements(index(x, mask)) == Values{1, 3});
  CHECK(elements(index(x, there(mask))) == Values{1, 3});
}

TEST_CASE("a bad index is reported once, by the next wait") {
  const Tensor x = there(vector_of({1, 2, 3}));
  const Tensor good = there(classes({0, 2}));
  const Tensor bad = there(classes({0, 1'000'000'000}));
  const char* complaint = "index_select: index: the index 1000000000 is outside [0, 3)";
  const Tensor result = index_select(x, 0, bad);
  CHECK_REFUSED(synchronize(test_device()), complaint);
  synchronize(test_device());

  index_select(x, 0, bad);
  CHECK(error_kind([&] { elements(x); }) == ErrorKind::IndexOutOfRange);
  CHECK(elements(index_select(x, 0, good)) == Values{1, 3});

  // More calls follow it than the device keeps verdicts for.
  index_select(x, 0, bad);
  for (int call = 0; call < 9000; ++call) index_select(x, 0, good);
  CHECK_REFUSED(synchronize(test_device()), complaint);
  synchronize(test_device());
}

TEST_CASE("nothing is written through a bad index") {
  const Tensor whole = there(vector_of({7, 0, 0, 7}));
  const Tensor inner = whole.narrow(0, 1, 2);
  const Arguments arguments{there(vector_of({0, 0})), 0, there(classes({-1, 2, 1})),
                            there(vector_of({1, 2, 3}))};
  Op::find("scatter_add").call_into(arguments, {inner});
  CHECK_REFUSED(synchronize(test_device()), "scatter_add: index");
  CHECK(elements(whole) == Values{7, 0, 3, 7});
}

TEST_CASE("only the CPU sorts") {
  CHECK_REFUSED(sort(there(vector_of({2, 1}))), "sort: self: is on ");
}

TEST_CASE("a sum may have more elements than a kernel counts", "[large]") {
  constexpr int64_t kRows = (int64_t{1} << 15) + 1;
  constexpr int64_t kColumns = int64_t{1} << 16;
  const Tensor ones = Tensor::full({kColumns}, 1, DType::F64, test_device());
  CHECK(sum(ones.expand({kRows, kColumns})).item() == kRows * kColumns);
}

TEST_CASE("attention runs in blocks", "[large]") {
  const auto attend = [](const Tensors& in) {
    const Tensors qkv{in[0].with_grad(), in[1].with_grad(), in[2].with_grad()};
    const Tensor out =
        _scaled_dot_product_flash_attention_for_cpu(qkv[0], qkv[1], qkv[2], 0, true).output;
    Tensors all = grad({out}, qkv, {.grad_outputs = {in[0]}});
    all.push_back(out);
    return all;
  };
  const Sizes shape{1, 1, 5801, 2};  // Its square is just beyond one block.
  check_as_on_cpu({pattern(shape, 1), pattern(shape, 2), pattern(shape, 3)}, attend, 1e-10);
}

TEST_CASE("threads share the device") {
  std::array<double, 4> totals{};
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (size_t own = 0; own < totals.size(); ++own) {
    threads.emplace_back([&totals, own] {
      Tensor total = Tensor::zeros({100}, DType::F64, test_device());
      for (int step = 0; step < 200; ++step) total = add(total, own);
      totals.at(own) = sum(total).item();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::array<double, 4>{0, 20'000, 40'000, 60'000});
}

}  // namespace
}  // namespace halograd::testing
