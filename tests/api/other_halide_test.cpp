// This program also links Halide's own runtime, as one with pipelines of its own would.
#include <atomic>
#include <catch2/catch_test_macros.hpp>

#include "halograd/ops.h"
#include "halograd/runtime.h"

// From HalideRuntime.h.
extern "C" {
using HalideTask = int (*)(void* context, int index, uint8_t* closure);
using HalideMalloc = void* (*)(void* context, size_t bytes);
HalideMalloc halide_set_custom_malloc(HalideMalloc allocate);
void* halide_malloc(void* context, size_t bytes);
int halide_do_par_for(void* context, HalideTask task, int first, int count, uint8_t* closure);
int halide_set_num_threads(int count);
}

namespace halograd::testing {
namespace {

TEST_CASE("halograd runs inside another Halide runtime's loop, and they share no state") {
  static std::atomic<int> allocations{0};
  halide_set_custom_malloc([](void* /*context*/, size_t /*bytes*/) -> void* {
    ++allocations;
    return nullptr;
  });
  halide_set_num_threads(2);
  set_thread_count(3);

  // A product allocates for its packing, and runs parallel loops.
  const HalideTask multiply = [](void* /*context*/, int index, uint8_t* /*closure*/) {
    const Tensor square = Tensor::full({200, 200}, index);
    return amin(mm(square, square.t())).item() == 200.0 * index * index ? 0 : 1;
  };
  CHECK(halide_do_par_for(nullptr, multiply, 0, 8, nullptr) == 0);
  CHECK(allocations == 0);

  CHECK(halide_malloc(nullptr, 1) == nullptr);
  CHECK(allocations == 1);
  CHECK(halide_set_num_threads(2) == 2);
  CHECK(thread_count() == 3);
}

}  // namespace
}  // namespace halograd::testing
