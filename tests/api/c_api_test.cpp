// The C interface's edges. c_program.c covers its ordinary use.
#include <array>
#include <cstddef>
#include <thread>

#include "halograd/halograd.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

// DLTensor's layout where pointers have 64 bits.
static_assert(sizeof(void*) != 8 ||
              (offsetof(hg_tensor, device) == 8 && offsetof(hg_tensor, ndim) == 16 &&
               offsetof(hg_tensor, dtype) == 20 && offsetof(hg_tensor, shape) == 24 &&
               offsetof(hg_tensor, strides) == 32 && offsetof(hg_tensor, byte_offset) == 40 &&
               sizeof(hg_tensor) == 48));
static_assert(offsetof(hg_dtype, bits) == 1 && offsetof(hg_dtype, lanes) == 2);
static_assert(HG_CPU == 1 && HG_INT == 0 && HG_UINT == 1 && HG_FLOAT == 2 && HG_BFLOAT == 4 &&
              HG_BOOL == 6);

constexpr hg_dtype kF64{HG_FLOAT, 64, 1};

/// Owns what an hg_tensor points to.
struct Buffer {
  [[nodiscard]] hg_tensor view() {
    return {values.data(), {HG_CPU, 0}, static_cast<int32_t>(shape.size()), kF64, shape.data()};
  }

  Values values;
  Sizes shape{static_cast<int64_t>(values.size())};
};

const hg_op* find(const char* name) {
  const hg_op* op = nullptr;
  REQUIRE(hg_find_op(name, &op) == HG_OK);
  return op;
}

hg_status negate(const hg_tensor& input, const hg_tensor& output) {
  const hg_argument argument = hg_tensors(&input, 1);
  const hg_slot slot{&output, 1};
  return hg_call(find("neg"), &argument, 1, &slot, 1);
}

TEST_CASE("C tensors may have strides and a byte offset") {
  Buffer input{{9, 1, 9, 2, 9, 3}, {3}};
  Buffer output{{7, 7, 7, 7}, {3}};
  int64_t every_second = 2;
  int64_t backwards = -1;
  hg_tensor from = input.view();
  from.strides = &every_second;
  from.byte_offset = sizeof(double);
  hg_tensor to = output.view();
  to.strides = &backwards;
  to.byte_offset = 2 * sizeof(double);
  REQUIRE(negate(from, to) == HG_OK);
  CHECK(output.values == Values{-3, -2, -1, 7});
}

TEST_CASE("an empty C tensor needs no data, and a 0-d one no shape") {
  Buffer empty{{}, {0, 3}};
  CHECK(negate(empty.view(), empty.view()) == HG_OK);
  Buffer number{{2}, {}};
  REQUIRE(negate(number.view(), number.view()) == HG_OK);
  CHECK(number.values == Values{-2});
}

TEST_CASE("a malformed C tensor is refused by name, and nothing is written") {
  Buffer input{{1, 2}};
  Buffer output{{7, 7}};
  int64_t negative = -2;
  int64_t vast = INT64_MAX;
  const std::vector<std::function<void(hg_tensor&)>> faults{
      [](hg_tensor& t) { t.data = nullptr; },
      [](hg_tensor& t) { t.shape = nullptr; },
      [](hg_tensor& t) { t.ndim = -1; },
      [](hg_tensor& t) { t.ndim = HG_MAX_RANK + 1; },
      [](hg_tensor& t) { t.dtype.bits = 24; },
      [](hg_tensor& t) { t.dtype.lanes = 4; },
      [](hg_tensor& t) { t.device.device_type = 4; },
      [](hg_tensor& t) { t.byte_offset = 1; },
      [&](hg_tensor& t) { t.shape = &negative; },
      [&](hg_tensor& t) { t.shape = &vast; },
      [&](hg_tensor& t) { t.strides = &vast; }};
  for (size_t fault = 0; fault < faults.size(); ++fault) {
    CAPTURE(fault);
    hg_tensor bad_input = input.view();
    hg_tensor bad_output = output.view();
    faults[fault](bad_input);
    faults[fault](bad_output);
    CHECK(negate(bad_input, output.view()) != HG_OK);
    CHECK_THAT(hg_last_error(), StartsWith("neg: self"));
    CHECK(negate(input.view(), bad_output) != HG_OK);
    CHECK_THAT(hg_last_error(), StartsWith("neg: out"));
  }
  CHECK(output.values == Values{7, 7});
}

TEST_CASE("NULL and wrong counts are refused by every C function") {
  Buffer buffer{{1, 2}};
  const hg_tensor tensor = buffer.view();
  const hg_argument argument = hg_tensors(&tensor, 1);
  const hg_argument no_tensors = hg_tensors(nullptr, 1);
  const hg_argument no_integers = hg_integers(nullptr, 2);
  const hg_argument unknown_kind{99};
  const hg_slot slot{&tensor, 1};
  const hg_slot hollow{nullptr, 1};
  const hg_op* op = find("neg");
  const char* text = nullptr;
  hg_layout layout{};
  uint8_t flag = 0;
  const std::array statuses{hg_find_op(nullptr, &op),
                            hg_find_op("neg", nullptr),
                            hg_find_op("", &op),
                            hg_call(nullptr, &argument, 1, &slot, 1),
                            hg_call(op, nullptr, 1, &slot, 1),
                            hg_call(op, nullptr, 0, &slot, 1),
                            hg_call(op, &argument, 2, &slot, 1),
                            hg_call(op, &argument, 1, nullptr, 1),
                            hg_call(op, &argument, 1, &slot, 0),
                            hg_call(op, &argument, 1, &hollow, 1),
                            hg_call(op, &no_tensors, 1, &slot, 1),
                            hg_call(op, &no_integers, 1, &slot, 1),
                            hg_call(op, &unknown_kind, 1, &slot, 1),
                            hg_infer(op, &argument, 1, nullptr, 1),
                            hg_infer(op, &argument, 1, &layout, 2),
                            hg_infer_symbolic(op, nullptr, 1, &text),
                            hg_infer_symbolic(op, &text, 1, &text),
                            hg_infer_symbolic(op, nullptr, 0, nullptr),
                            hg_vjp(op, &argument, 1, &slot, nullptr, 1, &slot),
                            hg_vjp(op, &argument, 1, &slot, &slot, 1, nullptr),
                            hg_jvp(op, &argument, nullptr, 1, &slot, &slot, 1),
                            hg_jvp(op, &argument, &slot, 1, &slot, nullptr, 1),
                            hg_saved_for_vjp(op, &argument, nullptr, 1, nullptr, &flag, 1),
                            hg_saved_for_vjp(op, &argument, nullptr, 1, &flag, nullptr, 1),
                            hg_set_thread_count(0)};
  for (size_t call = 0; call < statuses.size(); ++call) {
    CAPTURE(call);
    CHECK(statuses.at(call) == HG_INVALID_ARGUMENT);
  }
  CHECK(hg_argument_count(nullptr) == 0);
  CHECK(hg_output_count(nullptr) == 0);
  CHECK(buffer.values == Values{1, 2});
}

TEST_CASE("hg_vjp skips an entry of a list without data, and checks all before it writes") {
  std::array<Buffer, 2> parts{{{{0}}, {{0, 0}}}};
  Buffer cotangent{{1, 2, 3}};
  const std::array list{parts[0].view(), parts[1].view()};
  const hg_argument argument = hg_tensors(list.data(), list.size());
  const hg_tensor g = cotangent.view();
  const hg_slot grad_output{&g, 1};
  std::array gradients{list[0], list[0]};
  const hg_slot destination{gradients.data(), gradients.size()};
  const auto vjp = [&] {
    return hg_vjp(find("cat"), &argument, 1, nullptr, &grad_output, 1, &destination);
  };
  CHECK(vjp() == HG_INVALID_ARGUMENT);
  CHECK(parts[0].values == Values{0});
  gradients = list;
  gradients[0].data = nullptr;
  REQUIRE(vjp() == HG_OK);
  CHECK(parts[0].values == Values{0});
  CHECK(parts[1].values == Values{2, 3});
}

TEST_CASE("C statuses tell a bad index and a missing derivative from a bad argument") {
  Buffer scores{{1, 2}};
  Buffer number{{7}, {}};
  int64_t index = 2;
  const hg_tensor x = scores.view();
  const hg_tensor target{&index, {HG_CPU, 0}, 0, {HG_INT, 64, 1}};
  const hg_tensor loss = number.view();
  const std::array arguments{hg_tensors(&x, 1), hg_tensors(&target, 1), hg_tensors(&x, 1)};
  const std::array outputs{hg_slot{&loss, 1}, hg_slot{}};
  const hg_op* op = find("nll_loss_forward");
  CHECK(hg_call(op, arguments.data(), 3, outputs.data(), 2) == HG_INDEX_OUT_OF_RANGE);
  CHECK(number.values == Values{7});
  index = 1;
  const std::array both{outputs[0], outputs[0]};
  const std::array of_weight{hg_slot{}, hg_slot{}, hg_slot{&x, 1}};
  CHECK(hg_vjp(op, arguments.data(), 3, both.data(), outputs.data(), 2, of_weight.data()) ==
        HG_UNSUPPORTED);
}

TEST_CASE("each thread has its own last error") {
  const hg_op* op = nullptr;
  CHECK(hg_find_op("first", &op) != HG_OK);
  std::thread([&] { hg_find_op("second", &op); }).join();
  CHECK_THAT(hg_last_error(), ContainsSubstring("first"));
}

}  // namespace
}  // namespace halograd::testing
