// Google Benchmark's usual command line, and three additions:
//   --list             gives each case's name, group and work.
//   --serve CASE [DIR] times a case on request; see turns.h.
//   --uncovered        names the ops that have no case.
#include <benchmark/benchmark.h>

#include <iostream>

#include "turns.h"
#include "workloads.h"

namespace {

using bench::Workload;

/// Google Benchmark enters a case several times, and making its data can take longer than its run.
const bench::Job& warmed_up_job(const Workload& workload) {
  static const Workload* prepared = nullptr;
  static bench::Job job;
  if (prepared != &workload) {
    bench::RandomData data;
    job = workload.prepare(data);
    job.run();
    prepared = &workload;
  }
  return job;
}

void time_workload(benchmark::State& state, const Workload* workload) {
  const bench::Job& job = warmed_up_job(*workload);
  for ([[maybe_unused]] auto iteration : state) job.run_for_timing();
}

// Google Benchmark owns what is registered, which the analyzer cannot see.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)
int run(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::vector<Workload> workloads = bench::all_workloads();
  workloads.push_back({"step/fashion_mnist", "demo", bench::Bound::Mixed,
                       [](bench::RandomData&) { return bench::training_step(); }});
  if (words.size() == 1 && words[0] == "--uncovered") {
    for (const halograd::Op& op : bench::uncovered_ops(workloads)) std::cout << op.name() << '\n';
    return 0;
  }
  if (words.size() == 1 && words[0] == "--list") {
    for (const Workload& workload : workloads) {
      std::cout << workload.name << ' ' << workload.group << ' ' << workload.work << '\n';
    }
    return 0;
  }
  if (words.size() >= 2 && words[0] == "--serve") {
    const auto found = std::ranges::find(workloads, words[1], &Workload::name);
    if (found == workloads.end()) throw std::runtime_error("there is no case " + words[1]);
    bench::serve_turns(*found, words.size() > 2 ? words[2] : "");
    return 0;
  }

  for (const Workload& workload : workloads) {
    benchmark::RegisterBenchmark(workload.name.c_str(), time_workload, &workload)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
