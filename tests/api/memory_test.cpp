// This program counts every allocation, and can make any one of them fail.
#include <malloc.h>
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>

#include "halograd/halograd.h"
#include "halograd/runtime.h"
#include "tests/api/expect.h"

namespace {

std::atomic<int64_t> allocations{0};
std::atomic<int64_t> live_bytes{0};
/// The allocation of this number fails, and with `keeps_failing` all later ones too.
std::atomic<int64_t> failing{-1};
std::atomic<bool> keeps_failing{false};

void* counted(size_t bytes, size_t alignment) {
  const int64_t number = allocations++;
  void* memory = nullptr;
  if (number == failing || (keeps_failing && failing >= 0 && number > failing) ||
      posix_memalign(&memory, alignment, bytes) != 0) {
    return nullptr;
  }
  live_bytes += static_cast<int64_t>(malloc_usable_size(memory));
  return memory;
}

void uncounted(void* memory) {
  live_bytes -= static_cast<int64_t>(malloc_usable_size(memory));
  std::free(memory);
}

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return counted(bytes, alignof(std::max_align_t));
}
void* operator new(size_t bytes) {
  if (void* memory = counted(bytes, alignof(std::max_align_t))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { uncounted(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { uncounted(memory); }

namespace halograd::testing {
namespace {

class Training {
 public:
  Training() {
    for (const Sizes& shape : std::vector<Sizes>{{4, 1, 3, 3}, {4}, {3, 16}, {3}}) {
      parameters_.push_back(pattern(shape, std::ssize(parameters_), DType::F32).with_grad());
      averages_.push_back(Tensor::zeros(shape));
      squares_.push_back(Tensor::zeros(shape));
    }
  }

  /// The learning rate and the count differ in every step.
  void step(int count) {
    const Tensors& p = parameters_;
    phase = 0;
    Tensor x = convolution(images_, p[0], {}, {1}, {1});
    x = native_batch_norm(x, p[1], {}, statistics_[0], statistics_[1], true).out;
    phase = 1;
    x = max_pool2d_with_indices(relu(x), {2}).out.reshape({2, -1});
    const Tensor loss = nll_loss_forward(_log_softmax(addmm(p[3], x, p[2].t()), 1), labels_).output;
    const Tensors gradients = grad({loss}, p);
    const Tensors counts(p.size(), Tensor::full({}, count));
    _fused_adamw_(p, gradients, averages_, squares_, {}, counts, 1e-3 / count);
    phase = 2;
  }

  [[nodiscard]] std::vector<float> statistics() const { return values_of({&statistics_}); }
  [[nodiscard]] std::vector<float> optimizer_state() const {
    return values_of({&parameters_, &averages_, &squares_});
  }

  int phase = 0;  ///< How many of the calls that write have returned.

 private:
  static std::vector<float> values_of(std::initializer_list<const Tensors*> lists) {
    std::vector<float> values;
    for (const Tensors* list : lists) {
      for (const Tensor& t : *list)
        values.insert(values.end(), t.data<float>(), t.data<float>() + t.numel());
    }
    return values;
  }

  Tensor images_ = pattern({2, 1, 4, 4}, 9, DType::F32);
  Tensor labels_ = classes({0, 2});
  Tensors parameters_, averages_, squares_;
  Tensors statistics_{Tensor::zeros({4}), Tensor::full({4}, 1)};
};

/// Fails one allocation of a step, and gives false if the step makes fewer.
bool survives_failure(int64_t number, bool with_plans, const std::vector<float>& expected) {
  if (!with_plans) release_cached_memory();
  Training training;
  const std::vector<float> statistics = training.statistics();
  const std::vector<float> state = training.optimizer_state();
  bool is_about_memory = false;
  failing = allocations + number;
  try {
    training.step(1);
  } catch (const std::bad_alloc&) {
    is_about_memory = true;
  } catch (const Error& error) {
    is_about_memory = error.kind() == ErrorKind::OutOfMemory;
  }
  const bool reached = allocations > failing.exchange(-1);
  CAPTURE(number, with_plans);
  REQUIRE(is_about_memory == (training.phase < 2));
  REQUIRE((training.statistics() == statistics) == (training.phase == 0));
  if (training.phase < 2) {
    REQUIRE(training.optimizer_state() == state);
    training.step(1);
  }
  REQUIRE(training.optimizer_state() == expected);
  return reached;
}

TEST_CASE("any allocation of a training step may fail, with no leak and nothing half-written") {
  const hg_allocator allocator{
      [](void* /*user*/, size_t bytes, size_t alignment) { return counted(bytes, alignment); },
      [](void* /*user*/, void* memory) { uncounted(memory); }, nullptr};
  REQUIRE(hg_set_allocator(&allocator) == HG_OK);
  Training whole;
  whole.step(1);
  const std::vector<float> expected = whole.optimizer_state();
  const auto held = [&] {
    survives_failure(INT32_MAX, false, expected);
    release_cached_memory();
    return live_bytes.load();
  };
  held();
  const int64_t before = held();
  for (const auto& [with_plans, lasting] : {std::pair(false, false), {true, false}, {true, true}}) {
    keeps_failing = lasting;
    int64_t number = 0;
    while (survives_failure(number, with_plans, expected)) ++number;
    CHECK(number > 50);
  }
  // The allocator rounds sizes differently from time to time, but a leak would add up.
  CHECK(held() - before < 1024);
  hg_set_allocator(nullptr);
}

/// All that malloc has handed out, with the buffers that are kept for reuse.
int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_CASE("memory stays flat over 10,000 training steps") {
  Training training;
  int count = 1;
  while (count <= 100) training.step(count++);
  const int64_t early = heap_bytes();
  while (count <= 10000) training.step(count++);
  CHECK(heap_bytes() - early < 16384);
}

TEST_CASE("calls that never repeat take bounded memory") {
  const Op arange = Op::find("arange");
  const Tensor row = Tensor::zeros({1, 1});
  const auto run = [&](int64_t first, int64_t end) {
    for (int64_t turn = first; turn < end; ++turn) {
      arange({turn, turn + 2});
      neg(row.expand({0, turn}));
    }
    return heap_bytes();
  };
  const int64_t early = run(0, 10000);
  CHECK(run(10000, 20000) - early < 1 << 18);
}

TEST_CASE("a repeated call allocates only its result, even with other values") {
  const Tensor x = Tensor::zeros({4, 16});
  add(x, x, 2);
  const int64_t before = allocations;
  add(x, x, 2);
  add(x, x, 3);
  const int64_t made = allocations - before;
  CHECK(made == 2);
}

TEST_CASE("large results and scratch meet no page faults in steady state") {
  const Tensor x = Tensor::zeros({16, 1 << 20}, DType::BF16);
  const auto faults_of_a_step = [&] {
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_THREAD, &before);
    _softmax(neg(x), 1);
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  faults_of_a_step();
  CHECK(std::min({faults_of_a_step(), faults_of_a_step(), faults_of_a_step()}) == 0);
}

}  // namespace
}  // namespace halograd::testing
