#include "turns.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>

#include "export_case.h"

namespace bench {
namespace {

/// Reading the clock costs as much as a good part of a small call.
constexpr double kShortestSample = 1e-4;

double seconds_of(const Job& job, int runs) {
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) job.run_for_timing();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The same method as for the peers, in peers/timing.py.
double take_turn(const Job& job, double seconds) {
  int runs = 1;
  double warm_up = seconds_of(job, runs);
  while (warm_up < kShortestSample) {
    runs *= 2;
    warm_up = seconds_of(job, runs);
  }
  if (warm_up > 2 * seconds) return warm_up / runs;
  std::vector<double> samples;
  double spent = 0;
  while (spent < seconds) spent += samples.emplace_back(seconds_of(job, runs));
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2 / runs;
}

int64_t memory_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word && word != field;) continue;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

void serve_turns(const Workload& workload, const std::filesystem::path& directory) {
  const int64_t resident_before = memory_status("VmRSS:");
  RandomData data;
  const Job job = workload.prepare(data);
  if (directory.empty()) {
    job.run();
  } else {
    export_case(job, workload.bound, directory);
  }
  std::cout << std::unitbuf << "ready\n";
  for (double seconds = 0; std::cin >> seconds;) {
    const double one_run = take_turn(job, seconds);
    std::cout << one_run << ' ' << memory_status("VmHWM:") - resident_before << '\n';
  }
}

}  // namespace bench
