// Times the cases on a device, beside its copy bandwidth and, if one is named, a peer.
#include <chrono>
#include <cstdio>
#include <optional>

#include "device_peer.h"
#include "halograd/runtime.h"
#include "runtime/device/devices.h"

namespace {

using bench::Tensor;
using bench::Workload;
using halograd::Device;

constexpr const char* kUsage = "usage: halograd_device_bench DEVICE [--peer COMMAND] [FILTER...]";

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

std::string cell(std::optional<double> value, const char* unit, int decimals) {
  if (!value) return "";
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f%s", decimals, *value, unit);
  return text.data();
}

void print_row(const std::array<std::string, 6>& cells) {
  std::printf("| %-56s |", cells[0].c_str());
  for (size_t i = 1; i < cells.size(); ++i) std::printf(" %13s |", cells[i].c_str());
  std::puts("");
  std::fflush(stdout);
}

struct Benchmark {
  Device device;
  std::string peer;
  double bandwidth = 0;

  [[nodiscard]] double time(const bench::Job& job) const {
    return seconds_of([&] { job.run_for_timing(); }, device);
  }
  [[nodiscard]] std::string share_of_copy(const bench::Job& job, double seconds) const {
    return cell(100 * least_bytes(job) / seconds / bandwidth, "%", 0);
  }

  void measure(const Workload& workload) const {
    bench::RandomData data(1, device);
    const bench::Job job = workload.prepare(data);
    std::array<std::string, 6> cells{workload.name};
    // First, as the peer must start from the same states.
    const bench::PeerResult theirs =
        peer.empty() ? bench::PeerResult{.agrees = true} : ask_peer(peer, job, workload.bound);
    if (!theirs.agrees) throw std::runtime_error("halograd's results differ from the peer's");
    const double seconds = time(job);
    cells[1] = cell(1e6 * seconds, " us", 1);
    if (!peer.empty()) {
      cells[2] = cell(1e6 * theirs.seconds, " us", 1);
      cells[3] = cell(theirs.seconds / seconds, "", 2);
    }
    if (workload.bound != bench::Bound::Compute) {
      cells[4] = share_of_copy(job, seconds);
      if (job.cotangent.defined()) {
        const bench::Job forward = bench::forward(job.chain);
        cells[5] = share_of_copy(forward, time(forward));
      }
    }
    print_row(cells);
  }
};

/// A build may lack some ops, and this program lacks those of the examples.
std::vector<Workload> chosen_workloads(const std::vector<std::string>& filters) {
  const std::vector<halograd::Op> ops = halograd::Op::all();
  std::vector<Workload> chosen = bench::device_workloads();
  std::erase_if(chosen, [&](const Workload& workload) {
    const std::string& name = workload.name;
    const auto is_in_name = [&](const std::string& part) { return name.find(part) != name.npos; };
    return std::ranges::count(ops, name.substr(0, name.find('/')), &halograd::Op::name) == 0 ||
           !(filters.empty() || std::ranges::any_of(filters, is_in_name));
  });
  if (chosen.empty()) throw std::runtime_error("no case has a filter in its name");
  return chosen;
}

int run(std::vector<std::string> words) {
  if (words.empty() || words.back() == "--peer") throw std::runtime_error(kUsage);
  Benchmark benchmark{.device = Device::parse(words[0])};
  const bool has_peer = words.size() > 2 && words[1] == "--peer";
  if (has_peer) benchmark.peer = words[2];
  words.erase(words.begin(), words.begin() + (has_peer ? 3 : 1));
  const std::vector<Workload> workloads = chosen_workloads(words);

  benchmark.bandwidth = copy_bandwidth(benchmark.device);
  std::printf("%s copies %.1f GB/s, counting reads and writes.\n\n",
              halograd::internal::device_description(benchmark.device).c_str(),
              benchmark.bandwidth / 1e9);
  print_row({"Case", "halograd", "PyTorch", "Ratio", "Of copy", "Forward alone"});
  print_row({"---", "--:", "--:", "--:", "--:", "--:"});
  size_t failed = 0;
  for (const Workload& workload : workloads) {
    try {
      benchmark.measure(workload);
    } catch (const std::exception& error) {
      std::printf("FAILED %s: %s\n", workload.name.c_str(), error.what());
      ++failed;
    }
    halograd::release_cached_memory();
  }
  std::printf("\n%zu passed, %zu failed\n", workloads.size() - failed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
