// The thread pool and the memory cache, from several callers at once. Tasks use plain memory, so
// TSan reports any ordering that the pool fails to give.
#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <iostream>
#include <vector>

#include "cli/check/random.h"
#include "runtime/base/thread_pool.h"

namespace halograd {
namespace {

using internal::parallel_for;

/// Each loop reads what other tasks of the loop before it wrote, and frees what they allocated.
bool hands_results_on(int64_t count) {
  std::vector<int64_t*> cells(count);
  parallel_for(count, true, [&](int64_t task) {
    cells[task] = new (internal::allocate(sizeof(int64_t))) int64_t(task);
  });
  std::vector<int64_t> sums(count);
  parallel_for(count, true, [&](int64_t task) {
    int64_t* other = cells[count - 1 - task];
    std::array<int64_t, 2> terms{};
    parallel_for(2, true, [&](int64_t inner) { terms[inner] = inner == 0 ? task : *other; });
    sums[task] = terms[0] + terms[1];
    internal::release(other);
  });
  return std::ranges::count(sums, count - 1) == count;
}

bool passes_on_an_error(int64_t count) {
  try {
    parallel_for(count, true, [](int64_t task) {
      if (task % 2 == 0) throw Error(ErrorKind::Internal, "planted");
    });
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool calls_at_random(uint64_t seed) {
  check::Random random(seed);
  for (int turn = 0; turn < 400; ++turn) {
    if (random.one_in(8)) set_thread_count(static_cast<int>(random.between(1, 6)));
    if (random.one_in(16)) release_cached_memory();
    // Long enough for the workers to fall asleep.
    if (random.one_in(16)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const int64_t count = random.between(1, random.one_in(16) ? 3000 : 40);
    if (!(random.one_in(8) ? passes_on_an_error(count) : hands_results_on(count))) return false;
  }
  return true;
}

}  // namespace
}  // namespace halograd

int main() {
  halograd::set_thread_count(4);
  bool right = halograd::calls_at_random(0);
  std::vector<std::future<bool>> callers;
  for (const int seed : {1, 2, 3})
    callers.push_back(std::async(std::launch::async, halograd::calls_at_random, seed));
  for (std::future<bool>& caller : callers) right &= caller.get();
  std::cout << (right ? "passed\n" : "a loop gave a wrong result\n");
  return right ? 0 : 1;
}
