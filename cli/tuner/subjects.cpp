#include "cli/tuner/subjects.h"

#include <mutex>
#include <sstream>

#include "cli/calls/timing.h"
#include "cli/calls/watched_op.h"
#include "generators/process/children.h"
#include "runtime/shapes/bound_call.h"

namespace halograd::tuner {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace)

/// The time that one call spends in one kernel, at one class of shapes.
struct Measurement {
  Pass pass = Pass::Forward;
  size_t kernel = 0;
  ShapeClass shapes = ShapeClass::Any;
  double seconds = 0;
};

Arithmetic arithmetic_of_call(const CallSpec& call) {
  return arithmetic_of(BoundCall(call.op.loaded(), call.arguments).dtype);
}

/// Stands between an op and its kernels, and notes which run and for how long.
class Spy {
 public:
  /// Seconds, by a kernel's number and the class of its shapes.
  using Times = std::map<std::pair<size_t, ShapeClass>, double>;

  Spy(const Op& op, Device device, Arithmetic arithmetic)
      : descriptor_(op.loaded()),
        kernels_(kernels_of(descriptor_)),
        code_(op.loaded().file->kernels),
        device_(device),
        arithmetic_(arithmetic),
        watched_(op, arithmetic,
                 [this](size_t number, void** arguments) { return run(number, arguments); }) {}

  Times watch(const CallData& data, Pass pass) {
    // The first run pays for page faults, and for the driver's compiler.
    for (int run = 0; run < 2; ++run) {
      times_.clear();
      data.run(watched_.op(), pass);
    }
    return times_;
  }

 private:
  int run(size_t number, void** arguments) {
    const Kernel& kernel = *kernels_[number].kernel;
    const auto extent = [&](int loop) { return *static_cast<int32_t*>(arguments[1 + loop]); };
    synchronize(device_);
    const Stopwatch watch;
    const int status = code_[entry_for(kernel, arithmetic_, extent)](arguments);
    synchronize(device_);
    const std::lock_guard lock(mutex_);
    times_[{number, shape_class(kernel, extent)}] += watch.seconds();
    return status;
  }

  OpDescriptor descriptor_;
  std::vector<OpKernel> kernels_;
  const hg_kernel* code_;
  Device device_;
  Arithmetic arithmetic_;
  WatchedOp watched_;
  std::mutex mutex_;
  Times times_;
};

std::vector<Measurement> measure(const CallSpec& call, Device device) {
  // Not the seed of the contests, so that no freed memory holds their right results.
  constexpr uint64_t kSeed = 2;
  const CallData data(call, device, kSeed);
  Spy spy(on_device(call.op, device), device, arithmetic_of_call(call));
  std::vector<Measurement> all;
  for (const Pass pass : {Pass::Forward, Pass::Backward}) {
    if (pass == Pass::Backward && !data.has_backward()) continue;
    for (const auto& [place, seconds] : spy.watch(data, pass))
      all.push_back({pass, place.first, place.second, seconds});
  }
  return all;
}

std::vector<Measurement> measure_in_child(const CallSpec& call, Device device) {
  constexpr double kLongestRun = 600;
  const auto work = [&] {
    std::ostringstream text;
    for (const auto& [pass, kernel, shapes, seconds] : measure(call, device)) {
      text << static_cast<int>(pass) << ' ' << kernel << ' ' << static_cast<int>(shapes) << ' '
           << seconds << ' ';
    }
    return text.str();
  };
  const process::Outcome outcome = process::run_in_child(work, {kLongestRun});
  if (!outcome.failure.empty()) throw std::runtime_error(outcome.failure);
  std::istringstream text(outcome.output);
  std::vector<Measurement> all;
  Measurement next;
  for (int pass = 0, shapes = 0; text >> pass >> next.kernel >> shapes >> next.seconds;) {
    next.pass = static_cast<Pass>(pass);
    next.shapes = static_cast<ShapeClass>(shapes);
    all.push_back(next);
  }
  return all;
}

}  // namespace

std::string Subject::name() const {
  return key.op + " " + key.pattern + " " + key.dtype + " " + key.shapes;
}

std::vector<Subject> find_subjects(const std::vector<CallSpec>& calls, Scope scope, Device device) {
  std::map<TuningKey, Subject> subjects;
  for (const CallSpec& call : calls) {
    process::stop_if_interrupted();
    const Arithmetic arithmetic = arithmetic_of_call(call);
    OpDescriptor descriptor = on_device(call.op, device).loaded();
    const std::vector<OpKernel> kernels = kernels_of(descriptor);
    for (const Measurement& measured :
         device == Device() ? measure(call, device) : measure_in_child(call, device)) {
      const OpKernel& ran = kernels.at(measured.kernel);
      const ShapeClass shapes = scope.any_shape ? ShapeClass::Any : measured.shapes;
      const TuningKey key{"", scope.any_op ? kEvery : call.op.name() + "/" + std::string(ran.pass),
                          pattern_word(ran.kernel->pattern),
                          std::string(kArithmeticNames.at(static_cast<size_t>(arithmetic))),
                          std::string(kShapeClassNames.at(static_cast<size_t>(shapes)))};
      Subject& subject =
          subjects.try_emplace(key, Subject{key, device, arithmetic, shapes}).first->second;
      subject.kernels[call.op.name()].insert(measured.kernel);
      subject.runs.emplace(&call, measured.pass);
      subject.seconds += measured.seconds * static_cast<double>(call.calls);
    }
  }
  std::vector<Subject> sorted;
  sorted.reserve(subjects.size());
  for (auto& [key, subject] : subjects) sorted.push_back(std::move(subject));
  std::ranges::sort(sorted, std::greater(), &Subject::seconds);
  return sorted;
}

}  // namespace halograd::tuner
