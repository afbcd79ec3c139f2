// Results depend neither on the number of threads nor on who else is calling.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <chrono>
#include <ctime>
#include <future>
#include <thread>

#include "cli/check/scoped_thread_count.h"
#include "halograd/halograd.h"
#include "halograd/runtime.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

using check::ScopedThreadCount;

/// Full mantissas, so that another order of summation would round differently.
Tensor noise(const Sizes& shape, int64_t seed) {
  return div(pattern(shape, seed, DType::F32), Tensor::full({}, 7.3)).with_grad();
}

/// Losses and gradients of a network large enough that its kernels use threads.
std::vector<float> network_results() {
  const Tensors p{noise({16, 8, 24, 24}, 0), noise({24, 8, 3, 3}, 1), noise({24}, 2),
                  noise({3456}, 3), noise({3456, 40}, 4)};
  const Tensor features = convolution(p[0], p[1], p[2], {1}, {1});
  const Tensor channels_last = features.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
  Tensor x = add(native_batch_norm(features, p[2], p[2], {}, {}, true).out,
                 native_batch_norm(channels_last, p[2], p[2], {}, {}, true).out);
  x = add(max_pool2d_with_indices(relu(x), {2}).out, avg_pool2d(x, {2}));
  x = mm(native_layer_norm(x.reshape({16, -1}), {3456}, p[3]).out, p[4]);
  const Tensor loss = nll_loss_forward(_log_softmax(x, 1), classes(Sizes(16, 3))).output;
  Tensors results = grad({loss}, p);
  results.insert(results.end(), {loss, sum(features), sum(features, {0, 2})});
  for (Tensor& result : results) result = result.reshape({-1});
  return cat(results).to_vector<float>();
}

bool reproduces(const std::vector<float>& expected) { return network_results() == expected; }

TEST_CASE("results are bit-identical for any number of threads") {
  const ScopedThreadCount serial(1);
  const std::vector<float> expected = network_results();
  for (const int count : {2, 3, 7, 16}) {
    CAPTURE(count);
    const ScopedThreadCount threads(count);
    CHECK(thread_count() == count);
    CHECK(reproduces(expected));
  }
}

TEST_CASE("a bad thread count is refused and changes nothing") {
  const ScopedThreadCount threads(3);
  CHECK_REFUSED(set_thread_count(0), "set_thread_count: count: ");
  CHECK(thread_count() == 3);
}

TEST_CASE("several threads may run ops and tapes at once, each with its own switches") {
  const ScopedThreadCount threads(3);
  const std::vector<float> expected = network_results();
  const NoGrad only_here;
  std::vector<std::future<bool>> callers(4);
  for (std::future<bool>& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      const bool first = reproduces(expected);
      release_cached_memory();
      return first && reproduces(expected);
    });
  }
  for (std::future<bool>& caller : callers) CHECK(caller.get());
}

/// Whether a child of this process gets the right sum, on several threads.
bool child_can_sum(const Tensor& ones) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(300);  // Turns a deadlock into a failure.
    // An exception must not carry the child back into the test runner.
    _exit([&]() noexcept {
      const Tensor twos = Op::find("add")({ones, ones})[0];
      return sum(twos).item() == 2 * static_cast<double>(ones.numel()) ? 0 : 1;
    }());
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST_CASE("a child of fork() can run threaded kernels, even if the pool was busy") {
  const ScopedThreadCount threads(3);
  const Tensor ones = Tensor::full({1 << 20}, 1);
  CHECK(child_can_sum(ones));
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Op::find("exp")({ones});
  });
  for (int turn = 0; turn < 20; ++turn) CHECK(child_can_sum(ones));
}

TEST_CASE("idle threads sleep") {
  const ScopedThreadCount threads(4);
  exp(Tensor::full({1 << 20}, 1));
  // Threads that went on spinning would use the processor in every one of these spells.
  std::clock_t least = CLOCKS_PER_SEC;
  for (int spell = 0; spell < 5; ++spell) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    least = std::min(least, std::clock() - before);
  }
  CHECK(least < CLOCKS_PER_SEC / 500);
}

TEST_CASE("all threads follow the caller's rounding mode, and leave it alone") {
  const ScopedThreadCount threads(4);
  const Tensor ones = Tensor::full({1 << 22}, 1);
  const Tensor tiny = Tensor::full({}, 0x1p-40);
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::vector<Tensor> sums(8);
    for (Tensor& result : sums) result = add(ones, tiny);
    const int after = std::fegetround();
    std::fesetround(FE_TONEAREST);
    CHECK(after == mode);
    const double expected = mode == FE_UPWARD ? 1 + 0x1p-23 : 1;
    for (const Tensor& result : sums) {
      CHECK(amin(result).item() == expected);
      CHECK(amax(result).item() == expected);
    }
  }
  CHECK(mul(Tensor::full({}, 0x1p-126), 0.25).item() == 0x1p-128);  // Subnormals are not flushed.
}

TEST_CASE("a caller's threads compute in the calling thread's rounding mode, and keep their own") {
  static bool kept_their_own = true;
  const auto on_another_thread = [](void* /*user*/, int count, void (*task)(void*, int),
                                    void* closure) {
    const std::jthread other([&] {
      std::fesetround(FE_DOWNWARD);
      for (int index = 0; index < count; ++index) task(closure, index);
      kept_their_own &= std::fegetround() == FE_DOWNWARD;
    });
  };
  const hg_thread_pool pool{on_another_thread, nullptr, [](void* /*user*/) { return 100; }};
  const Tensor ones = Tensor::full({1 << 22}, 1);
  REQUIRE(hg_set_thread_pool(&pool) == HG_OK);
  const Tensor differences = add(ones, -0x1p-40);
  hg_set_thread_pool(nullptr);
  CHECK(amin(differences).item() == 1);
  CHECK(amax(differences).item() == 1);
  CHECK(kept_their_own);
}

}  // namespace
}  // namespace halograd::testing
