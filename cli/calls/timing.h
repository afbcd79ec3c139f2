#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "halograd/device.h"

namespace halograd::tuner {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The seconds of one run, as the mean of so many that neither reading the clock nor waiting for
/// the device counts. The device must be idle.
template <class Work>
double seconds_of(Device device, Work work) {
  const double shortest_sample = device == Device() ? 2e-4 : 2e-3;
  const Stopwatch watch;
  int runs = 0;
  while (watch.seconds() < shortest_sample || runs == 0) {
    for (const int target = 2 * runs + 1; runs < target; ++runs) work();
    synchronize(device);
  }
  return watch.seconds() / runs;
}

/// `share` is 0.5 for the median.
inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(static_cast<size_t>(share * static_cast<double>(values.size())));
}

}  // namespace halograd::tuner
