// The C interface on the caller's memory and threads.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <thread>
#include <vector>

#include "halograd/ops_c.h"

namespace {

constexpr int64_t kSide = 200;

/// Squares a matrix of twos, stored transposed so that it is copied as well as packed.
struct Product {
  hg_status run() {
    std::fill(result.begin(), result.end(), -1);
    const hg_tensor a{twos.data(),  {HG_CPU, 0},       2, {HG_FLOAT, 32, 1},
                      shape.data(), transposed.data(), 0};
    const hg_tensor out{result.data(), {HG_CPU, 0}, 2, {HG_FLOAT, 32, 1}, shape.data(), nullptr, 0};
    return halograd_mm(&a, &a, &out);
  }

  [[nodiscard]] bool is_all(float value) const {
    return result == std::vector<float>(result.size(), value);
  }

  std::vector<int64_t> shape{kSide, kSide};
  std::vector<int64_t> transposed{1, kSide};
  std::vector<float> twos = std::vector<float>(kSide * kSide, 2);
  std::vector<float> result = twos;
};

struct CountingAllocator {
  CountingAllocator() {
    const hg_allocator allocator{[](void* user, size_t bytes, size_t alignment) -> void* {
                                   auto& self = *static_cast<CountingAllocator*>(user);
                                   if (self.allocations == self.limit) return nullptr;
                                   ++self.allocations;
                                   return std::aligned_alloc(alignment, bytes);
                                 },
                                 [](void* user, void* memory) {
                                   ++static_cast<CountingAllocator*>(user)->releases;
                                   std::free(memory);
                                 },
                                 this};
    hg_set_allocator(&allocator);
  }
  ~CountingAllocator() { hg_set_allocator(nullptr); }

  std::atomic<int> allocations = 0;
  std::atomic<int> releases = 0;
  int limit = -1;
};

}  // namespace

TEST_CASE("buffers come from the caller's allocator and go back to it") {
  Product product;
  const CountingAllocator allocator;
  REQUIRE(product.run() == HG_OK);
  CHECK(product.is_all(4 * kSide));
  CHECK(allocator.allocations >= 2);
  CHECK(allocator.releases == allocator.allocations);
}

TEST_CASE("an allocator with no memory gives an error, and no leak") {
  Product product;
  for (const int limit : {0, 1}) {
    CountingAllocator allocator;
    allocator.limit = limit;
    CHECK(product.run() == HG_OUT_OF_MEMORY);
    CHECK(product.is_all(-1));
    CHECK(allocator.releases == limit);
  }
}

TEST_CASE("with the scratch that it asks for, a call allocates no buffer") {
  Product product;
  REQUIRE(product.run() == HG_OK);
  std::vector<char> scratch(hg_scratch_needed() + 1);
  const CountingAllocator allocator;
  hg_set_scratch(&scratch[1], scratch.size() - 1);
  CHECK(product.run() == HG_OK);
  CHECK(allocator.allocations == 0);
  CHECK(product.is_all(4 * kSide));

  hg_set_scratch(scratch.data(), scratch.size() - 2);
  CHECK(product.run() == HG_OK);
  CHECK(allocator.allocations == 1);
  hg_set_scratch(nullptr, 0);
}

TEST_CASE("kernels run on the caller's threads") {
  int tasks = 0;
  const hg_thread_pool pool{[](void* user, int count, void (*task)(void*, int), void* closure) {
                              *static_cast<int*>(user) += count;
                              const std::jthread odd([&] {
                                for (int index = 1; index < count; index += 2) task(closure, index);
                              });
                              for (int index = 0; index < count; index += 2) task(closure, index);
                            },
                            &tasks, [](void* /*user*/) { return 2; }};
  Product product;
  REQUIRE(hg_set_thread_pool(&pool) == HG_OK);
  CHECK(product.run() == HG_OK);
  hg_set_thread_pool(nullptr);
  CHECK(product.is_all(4 * kSide));
  CHECK(tasks >= 2);
}
