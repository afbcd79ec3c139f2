#include "runtime/tuner/subjects.h"

#include <mutex>

#include "runtime/core/bound_call.h"
#include "runtime/tuner/altered_op.h"
#include "runtime/tuner/processes.h"
#include "runtime/tuner/timing.h"

namespace halograd::tuner {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace)

/// Stands between an op and its kernels, and notes which run and for how long.
class Spy {
 public:
  /// Seconds, by a kernel's number and the class of its shapes.
  using Times = std::map<std::pair<size_t, ShapeClass>, double>;

  Spy(const Op& op, Arithmetic arithmetic)
      : descriptor_(op.loaded()),
        kernels_(kernels_of(descriptor_)),
        code_(op.loaded().file->kernels),
        arithmetic_(arithmetic),
        watched_(op) {
    // A kernel is a bare function, so each needs a stand-in of its own.
    constexpr auto kStandIns = []<size_t... kNumbers>(std::index_sequence<kNumbers...>) {
      return std::array<hg_kernel, sizeof...(kNumbers)>{stand_in<kNumbers>...};
    }(std::make_index_sequence<512>());
    if (kernels_.size() > kStandIns.size())
      throw std::runtime_error(op.name() + " has more than 512 kernels, too many to tune");
    for (size_t number = 0; number < kernels_.size(); ++number) {
      if (kernels_[number].kernel->entries[entry_index(arithmetic, ShapeClass::Any)] != kNone)
        watched_.replace(number, arithmetic, ShapeClass::Any, kStandIns.at(number));
    }
  }

  [[nodiscard]] const OpKernel& kernel(size_t number) const { return kernels_[number]; }

  Times watch(const CallData& data, Pass pass) {
    active = this;
    // The first run pays for page faults.
    for (int run = 0; run < 2; ++run) {
      times_.clear();
      data.run(watched_.op(), pass);
    }
    active = nullptr;
    return times_;
  }

 private:
  template <size_t kNumber>
  static int stand_in(void** arguments) {
    return active->run(kNumber, arguments);
  }

  int run(size_t number, void** arguments) {
    const Kernel& kernel = *kernels_[number].kernel;
    const auto extent = [&](int loop) { return *static_cast<int32_t*>(arguments[1 + loop]); };
    const Stopwatch watch;
    const int status = code_[entry_for(kernel, arithmetic_, extent)](arguments);
    const std::lock_guard lock(mutex_);
    times_[{number, shape_class(kernel, extent)}] += watch.seconds();
    return status;
  }

  static inline Spy* active = nullptr;

  OpDescriptor descriptor_;
  std::vector<OpKernel> kernels_;
  const hg_kernel* code_;
  Arithmetic arithmetic_;
  AlteredOp watched_;
  std::mutex mutex_;
  Times times_;
};

}  // namespace

std::string Subject::name() const {
  return key.op + " " + key.pattern + " " + key.dtype + " " + key.shapes;
}

std::vector<Subject> find_subjects(const std::vector<CallSpec>& calls, Scope scope) {
  // Not the seed of the contests, so that no freed memory holds their right results.
  constexpr uint64_t kSeed = 2;
  std::map<TuningKey, Subject> subjects;
  for (const CallSpec& call : calls) {
    stop_if_interrupted();
    const Arithmetic arithmetic = arithmetic_of(BoundCall(call.op.loaded(), call.arguments).dtype);
    const CallData data(call, kSeed);
    Spy spy(call.op, arithmetic);
    for (const Pass pass : {Pass::Forward, Pass::Backward}) {
      if (pass == Pass::Backward && !data.has_backward()) continue;
      for (const auto& [place, seconds] : spy.watch(data, pass)) {
        const OpKernel& ran = spy.kernel(place.first);
        const ShapeClass shapes = scope.any_shape ? ShapeClass::Any : place.second;
        const TuningKey key{"",
                            scope.any_op ? kEvery : call.op.name() + "/" + std::string(ran.pass),
                            pattern_word(ran.kernel->pattern),
                            std::string(kArithmeticNames.at(static_cast<size_t>(arithmetic))),
                            std::string(kShapeClassNames.at(static_cast<size_t>(shapes)))};
        Subject& subject =
            subjects.try_emplace(key, Subject{key, arithmetic, shapes}).first->second;
        subject.kernels[call.op.name()].insert(place.first);
        subject.runs.emplace(&call, pass);
        subject.seconds += seconds * static_cast<double>(call.calls);
      }
    }
  }
  std::vector<Subject> sorted;
  sorted.reserve(subjects.size());
  for (auto& [key, subject] : subjects) sorted.push_back(std::move(subject));
  std::ranges::sort(sorted, std::greater(), &Subject::seconds);
  return sorted;
}

}  // namespace halograd::tuner
