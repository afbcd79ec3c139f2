// What the machine can do at best, with as many threads as halograd uses.
#include <benchmark/benchmark.h>

#include <array>
#include <cstring>
#include <thread>
#include <vector>

#include "halograd/runtime.h"

namespace {

#if defined(__AVX512F__)
constexpr size_t kLanes = 16;
#elif defined(__AVX__)
constexpr size_t kLanes = 8;
#else
constexpr size_t kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

size_t threads() { return static_cast<size_t>(halograd::thread_count()); }

/// Reports items per second, where each call of `work` does `items` of them. The calls must be
/// long, because new threads may share a CPU for their first milliseconds.
template <class Work>
void run_on_all_threads(benchmark::State& state, size_t items, Work work) {
  for ([[maybe_unused]] auto iteration : state) {
    std::vector<std::jthread> workers;
    workers.reserve(threads());
    for (size_t thread = 0; thread < threads(); ++thread) workers.emplace_back(work, thread);
  }
  state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(items * threads()));
}

/// The items are bytes, read or written.
void copy_bandwidth(benchmark::State& state) {
  constexpr size_t kBytes = size_t{128} << 20U;
  constexpr size_t kPasses = 24;
  const std::vector<char> from(kBytes, 1);
  std::vector<char> to(kBytes);
  const size_t share = kBytes / threads();
  run_on_all_threads(state, 2 * share * kPasses, [&](size_t thread) {
    for (size_t pass = 0; pass < kPasses; ++pass) {
      std::memcpy(&to[thread * share], &from[thread * share], share);
      benchmark::ClobberMemory();
    }
  });
}

/// The items are bytes. Each thread reads several streams, since one leaves the memory idle.
void read_bandwidth(benchmark::State& state) {
  constexpr size_t kVectors = (size_t{256} << 20U) / sizeof(Vector);
  constexpr size_t kPasses = 24;
  constexpr size_t kStreams = 4;
  const std::vector<Vector> all(kVectors, Vector{} + 1);
  const size_t length = kVectors / threads() / kStreams;
  run_on_all_threads(state, length * kStreams * sizeof(Vector) * kPasses, [&](size_t thread) {
    std::array<Vector, kStreams> sums{};
    for (size_t pass = 0; pass < kPasses; ++pass) {
      for (size_t at = 0; at < length; ++at) {
        for (size_t stream = 0; stream < kStreams; ++stream)
          sums[stream] += all[(thread * kStreams + stream) * length + at];
      }
    }
    benchmark::DoNotOptimize(sums);
  });
}

/// The items are floating-point operations.
void fma_peak(benchmark::State& state) {
  // Enough independent sums to hide the latency, and few enough to stay in registers.
  constexpr size_t kSums = 12;
  constexpr size_t kSteps = size_t{1} << 26U;
  run_on_all_threads(state, 2 * kLanes * kSums * kSteps, [](size_t thread) {
    std::array<Vector, kSums> sums{};
    for (size_t i = 0; i < kSums; ++i) sums[i] += static_cast<float>(thread + i + 3);
    for (size_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * 0.75F + 0.5F;
    }
    Vector total{};
    for (const Vector& sum : sums) total += sum;
    benchmark::DoNotOptimize(total);
  });
}

BENCHMARK(copy_bandwidth)->Name("limit/copy")->UseRealTime();
BENCHMARK(read_bandwidth)->Name("limit/read")->UseRealTime();
BENCHMARK(fma_peak)->Name("limit/fma")->UseRealTime();

}  // namespace
