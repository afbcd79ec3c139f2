#include "cli/bench.h"

#include <iomanip>
#include <sstream>

#include "cli/calls/call_data.h"
#include "cli/calls/timing.h"
#include "halograd/runtime.h"
#include "runtime/device/devices.h"

namespace halograd::cli {
namespace {

using tuner::Pass;

/// The median, and the range of the middle four fifths.
std::string summary(const std::vector<double>& samples) {
  const double median = tuner::quantile(samples, 0.5);
  const auto [scale, unit] = median < 1e-6   ? std::pair(1e9, "ns")
                             : median < 1e-3 ? std::pair(1e6, "us")
                                             : std::pair(1e3, "ms");
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << std::setw(8) << median * scale << ' ' << unit
       << "  (" << tuner::quantile(samples, 0.1) * scale << " to "
       << tuner::quantile(samples, 0.9) * scale << ")";
  return text.str();
}

void time_call(const tuner::CallSpec& call, Device device, double seconds, std::ostream& out) {
  constexpr size_t kFewestSamples = 3;
  out << call.text << '\n' << std::flush;
  const tuner::CallData data(call, device);
  const auto forward = [&] { data.run(call.op, Pass::Forward); };
  const auto both = [&] {
    forward();
    if (data.has_backward()) data.run(call.op, Pass::Backward);
  };
  both();
  synchronize(device);
  std::vector<double> forward_times;
  std::vector<double> both_times;
  for (const tuner::Stopwatch watch;
       forward_times.size() < kFewestSamples || watch.seconds() < seconds;) {
    forward_times.push_back(tuner::seconds_of(device, forward));
    if (data.has_backward()) both_times.push_back(tuner::seconds_of(device, both));
  }
  out << "  forward            " << summary(forward_times) << '\n';
  if (data.has_backward()) out << "  forward + backward " << summary(both_times) << '\n';
}

}  // namespace

void bench(const Words& words, const Words& files, uint64_t seconds, Device device,
           std::ostream& out) {
  std::vector<tuner::CallSpec> calls = tuner::parse_calls(words);
  for (const std::string& file : files)
    std::ranges::move(tuner::read_calls(file), std::back_inserter(calls));
  if (calls.empty())
    refuse("bench needs a call, as in: halograd bench mm 'self=f32[512,512]' 'mat2=f32[512,512]'");
  for (const tuner::CallSpec& call : calls)
    time_call(call, device, static_cast<double>(seconds), out);
  if (device == Device()) {
    out << "threads: " << thread_count() << '\n';
  } else {
    out << "device: " << internal::device_description(device) << '\n';
  }
}

}  // namespace halograd::cli
