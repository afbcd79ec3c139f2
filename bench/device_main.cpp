// Times one case on a device, beside its copy bandwidth. With no arguments, it lists the cases.
#include <chrono>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "export_case.h"
#include "workloads.h"

namespace {

using bench::Tensor;
using bench::Workload;
using halograd::Device;

constexpr const char* kUsage = "usage: halograd_device_bench [DEVICE CASE [EXPORT_FOLDER]]";

/// The median of five samples. Each queues many runs and waits once, as a program would.
double seconds_of(const std::function<void()>& work, Device device) {
  constexpr double kShortestSample = 0.02;
  const auto sample = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) work();
    halograd::synchronize(device);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  sample(1);  // The driver compiles the kernels.
  int runs = 1;
  while (sample(runs) < kShortestSample) runs *= 2;
  std::array<double, 5> samples{};
  for (double& seconds : samples) seconds = sample(runs) / runs;
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

double stored_bytes(const bench::Tensors& tensors) {
  double total = 0;
  for (const Tensor& tensor : tensors) {
    auto bytes = static_cast<double>(element_size(tensor.dtype()));
    for (int dim = 0; dim < tensor.rank(); ++dim)
      bytes *= tensor.strides()[dim] == 0 ? 1 : static_cast<double>(tensor.size(dim));
    total += bytes;
  }
  return total;
}

/// Each input read once, and each result written once.
double least_bytes(const bench::Job& job) {
  double bytes = stored_bytes(job.run());
  if (job.cotangent.defined()) bytes += stored_bytes({job.cotangent});
  for (const bench::Call& call : job.chain) {
    for (const halograd::Argument& argument : call.arguments)
      bytes += stored_bytes(argument.tensors);
  }
  return bytes;
}

/// Bytes read and written in a second, by the driver's own copy.
double copy_bandwidth(Device device) {
  const Tensor from = Tensor::zeros({int64_t{64} << 20U}).to(device);
  const Tensor to = Tensor::empty(from.shape(), from.dtype(), device);
  return stored_bytes({from, to}) / seconds_of([&] { to.copy_from(from); }, device);
}

/// A build may lack some ops, and this program lacks those of the examples.
std::vector<Workload> built_workloads() {
  const std::vector<halograd::Op> ops = halograd::Op::all();
  std::vector<Workload> built = bench::device_workloads();
  std::erase_if(built, [&](const Workload& workload) {
    const std::string& name = workload.name;
    return std::ranges::count(ops, name.substr(0, name.find('/')), &halograd::Op::name) == 0;
  });
  return built;
}

/// As one line of JSON, in seconds and in bytes a second.
void print_figures(const bench::Job& job, bench::Bound bound, Device device) {
  const auto time = [&](const bench::Job& timed) {
    return seconds_of([&] { timed.run_for_timing(); }, device);
  };
  const double seconds = time(job);
  nlohmann::json figures = {{"seconds", seconds}};
  if (bound == bench::Bound::Memory) {
    figures["copy_bandwidth"] = copy_bandwidth(device);
    figures["bandwidth"] = least_bytes(job) / seconds;
    if (job.cotangent.defined()) {
      const bench::Job forward = bench::forward(job.chain);
      figures["forward_bandwidth"] = least_bytes(forward) / time(forward);
    }
  }
  std::puts(figures.dump().c_str());
}

void run(const std::vector<std::string>& words) {
  const std::vector<Workload> workloads = built_workloads();
  if (words.empty()) {
    for (const Workload& workload : workloads) std::puts(workload.name.c_str());
    return;
  }
  if (words.size() != 2 && words.size() != 3) throw std::runtime_error(kUsage);
  const Device device = Device::parse(words[0]);
  const auto workload = std::ranges::find(workloads, words[1], &Workload::name);
  if (workload == workloads.end()) throw std::runtime_error("there is no case " + words[1]);
  bench::RandomData data(1, device);
  const bench::Job job = workload->prepare(data);
  // First, as a peer must start from the same states.
  if (words.size() == 3) bench::export_case(job, workload->bound, words[2]);
  print_figures(job, workload->bound, device);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
