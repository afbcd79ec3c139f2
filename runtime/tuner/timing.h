#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace halograd::tuner {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The seconds of one run, as the mean of so many that reading the clock does not count.
template <class Work>
double seconds_of(Work work) {
  constexpr double kShortestSample = 2e-4;
  const Stopwatch watch;
  int runs = 0;
  while (watch.seconds() < kShortestSample || runs == 0) {
    for (const int target = 2 * runs + 1; runs < target; ++runs) work();
  }
  return watch.seconds() / runs;
}

/// `share` is 0.5 for the median.
inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(static_cast<size_t>(share * static_cast<double>(values.size())));
}

}  // namespace halograd::tuner
