// Programs that run block by block. The generated checks' samples are too small to be cut.
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <limits>

#include "halograd/halograd.h"
#include "halograd/runtime.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

constexpr int64_t kFeatures = 8;
constexpr double kScale = 0.25;

struct Problem {
  int64_t batch, heads, group, queries, keys;
  bool causal;

  [[nodiscard]] Tensors inputs(DType dtype) const {
    return {pattern({batch, heads * group, queries, kFeatures}, 1, dtype).with_grad(),
            pattern({batch, heads, keys, kFeatures}, 2, dtype).with_grad(),
            pattern({batch, heads, keys, kFeatures}, 3, dtype).with_grad()};
  }

  [[nodiscard]] Tensor mask(DType dtype) const { return pattern({queries, keys}, 4, dtype); }

  [[nodiscard]] Tensor fused(const Tensors& qkv) const {
    return _scaled_dot_product_flash_attention_for_cpu(qkv[0], qkv[1], qkv[2], 0, causal,
                                                       mask(qkv[0].dtype()), kScale)
        .output;
  }

  /// With all the scores at once.
  [[nodiscard]] Tensor plain(const Tensors& qkv) const {
    const Tensor bias = mask(DType::F64);
    for (int64_t at = 0; at < bias.numel() && causal; ++at) {
      if (at % keys > at / keys) bias.data<double>()[at] = -std::numeric_limits<double>::infinity();
    }
    const auto matrices = [&](const Tensor& t) {
      return t.reshape({batch * heads, -1, kFeatures});
    };
    const Tensor scores = bmm(matrices(qkv[0]), matrices(qkv[1]).t()).reshape({-1, queries, keys});
    const Tensor p = _softmax(add(bias, scores, kScale), -1).reshape({batch * heads, -1, keys});
    return bmm(p, matrices(qkv[2])).reshape(qkv[0].shape());
  }
};

/// The output, and then the gradients of the inputs.
Tensors with_gradients(const Tensor& out, const Tensors& inputs) {
  Tensors all = grad({out}, inputs, {.grad_outputs = {pattern(out.shape(), 5, out.dtype())}});
  all.insert(all.begin(), out.detach());
  return all;
}

TEST_CASE("attention in blocks is attention") {
  const Problem problem =
      GENERATE(Problem{5, 2, 1, 100, 101, false},  // Cuts the batch,
               Problem{2, 5, 1, 150, 150, true},   // the heads,
               Problem{1, 2, 3, 170, 190, true},   // their groups,
               Problem{2, 1, 2, 333, 515, true},   // and the queries.
               Problem{2, 1, 2, 333, 515, false},
               Problem{1, 1, 2, 700, 300, true},     // Triangles that are cut off,
               Problem{1, 1, 1, 1301, 1301, true});  // and that have more blocks than widths.
  const Tensors exact_inputs = problem.inputs(DType::F64);
  const Tensors exact = with_gradients(problem.plain(exact_inputs), exact_inputs);
  for (const auto& [dtype, allowed] :
       {std::pair(DType::F64, 1e-12), {DType::F32, 1e-5}, {DType::BF16, 0x1p-7}}) {
    const Tensors inputs = problem.inputs(dtype);
    const Tensors got = with_gradients(problem.fused(inputs), inputs);
    for (size_t i = 0; i < got.size(); ++i) {
      CAPTURE(problem.queries, dtype_name(dtype), i);
      const std::vector<double> want = elements(exact[i]);
      CHECK(difference(elements(got[i]), want, allowed * largest_finite(want)) == "");
    }
  }
}

TEST_CASE("causal attention leaves out the keys that a block of queries cannot see") {
  constexpr int64_t kLength = 512;
  const Problem problem{1, 1, 1, kLength, kLength, true};
  const Tensors qkv = problem.inputs(DType::F64);
  const Tensor before = problem.fused(qkv).narrow(2, 0, kLength / 2);
  qkv[2].data<double>()[qkv[2].numel() - 1] = std::numeric_limits<double>::quiet_NaN();
  CHECK(elements(problem.fused(qkv).narrow(2, 0, kLength / 2)) == elements(before));
}

TEST_CASE("attention's JVP in blocks is the transpose of its VJP") {
  const Problem problem{1, 2, 2, 333, 300, true};
  const Tensors inputs = problem.inputs(DType::F64);
  const Tensors results = with_gradients(problem.fused(inputs), inputs);
  const NoGrad paused;
  const Op op = Op::find("_scaled_dot_product_flash_attention_for_cpu");
  const Arguments arguments{inputs[0], inputs[1], inputs[2], 0, true, problem.mask(DType::F64),
                            kScale};
  const Tensors outputs = op(arguments);
  Slots tangents;
  double backward = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    tangents.push_back({pattern(inputs[i].shape(), static_cast<int64_t>(6 + i))});
    backward += sum(mul(results[i + 1], tangents[i][0])).item();
  }
  const Tensor moved = op.jvp(arguments, {{outputs[0]}, {outputs[1]}}, tangents)[0][0];
  const double forward = sum(mul(moved, pattern(moved.shape(), 5))).item();
  CHECK(difference({forward}, {backward}, 1e-10 * std::abs(backward)) == "");
}

TEST_CASE("the tape differentiates gradients in blocks again") {
  const Problem problem{1, 2, 1, 750, 801, true};
  const Tensors inputs = problem.inputs(DType::F64);
  const auto curvature = [&](const Tensor& out) {
    const Tensors first = grad({sum(mul(out, out))}, inputs, {.create_graph = true});
    return grad({add(sum(mul(first[0], first[0])), sum(mul(first[1], first[2])))}, inputs);
  };
  const Tensors exact = curvature(problem.plain(inputs));
  const Tensors got = curvature(problem.fused(inputs));
  for (size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    const std::vector<double> want = elements(exact[i]);
    CHECK(difference(elements(got[i]), want, 1e-11 * largest_finite(want)) == "");
  }
}

TEST_CASE("attention never asks for memory for all of its scores") {
  constexpr int64_t kLength = 2048;
  static std::atomic<size_t> largest{0};
  const hg_allocator measuring{
      [](void* /*user*/, size_t bytes, size_t alignment) {
        for (size_t seen = largest; seen < bytes && !largest.compare_exchange_weak(seen, bytes);) {
        }
        return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
      },
      [](void* /*user*/, void* memory) { std::free(memory); }, nullptr};
  const Tensors qkv = Problem{1, 1, 1, kLength, kLength, true}.inputs(DType::F32);
  REQUIRE(hg_set_allocator(&measuring) == HG_OK);
  with_gradients(
      _scaled_dot_product_flash_attention_for_cpu(qkv[0], qkv[1], qkv[2], 0, true).output, qkv);
  hg_set_allocator(nullptr);
  CHECK(largest > 0);
  CHECK(largest < kLength * kLength * sizeof(float) / 16);

  REQUIRE(hg_set_allocator(&measuring) == HG_OK);
  const Tensor out =
      _scaled_dot_product_flash_attention_for_cpu(qkv[0], qkv[1], qkv[2], 0, true).output;
  const Tensor first = grad({sum(out)}, {qkv[0]}, {.create_graph = true})[0];
  grad({sum(mul(first, first))}, qkv);
  hg_set_allocator(nullptr);
  CHECK(largest < kLength * kLength * sizeof(float) / 2);
}

}  // namespace
}  // namespace halograd::testing
