#include "cli/tuner/contest.h"

#include <cmath>
#include <sstream>

#include "cli/calls/altered_op.h"
#include "cli/calls/timing.h"
#include "cli/tuner/pack_build.h"
#include "generators/process/children.h"

namespace halograd::tuner {
namespace {

using internal::ShapeClass;
using Path = std::filesystem::path;

/// A smaller gain is mostly noise.
constexpr double kWinningRatio = 0.98;

template <class T>
bool agree(const Tensor& found, const Tensor& expected, double tolerance) {
  const std::span ours(found.data<T>(), found.numel());
  const std::span theirs(expected.data<T>(), expected.numel());
  T largest = 0;
  for (const T value : theirs) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return std::ranges::equal(ours, theirs, [limit = tolerance * largest](T a, T b) {
    return std::abs(a - b) <= limit || a == b || (std::isnan(a) && std::isnan(b));
  });
}

void require_agreement(const Tensors& found, const Tensors& expected, double tolerance,
                       const std::string& where) {
  const auto is_alike = [&](const Tensor& a, const Tensor& b) {
    return a.dtype() == DType::F32 ? agree<float>(a, b, tolerance) : agree<double>(a, b, tolerance);
  };
  if (!std::ranges::equal(found, expected, is_alike))
    throw std::runtime_error("its result is wrong " + where);
}

/// Disturbances only ever add time, so the quicker turns are the truer ones.
double ratio_of(std::span<const Turn> turns) {
  const auto quick = [&](double Turn::* side) {
    std::vector<double> times;
    for (const Turn& turn : turns) times.push_back(turn.*side);
    return quantile(times, 0.2);
  };
  return quick(&Turn::candidate) / quick(&Turn::best);
}

/// In both halves of the match, and in most of its turns.
bool wins_throughout(std::span<const Turn> turns) {
  const size_t half = turns.size() / 2;
  const auto is_won = [](const Turn& turn) { return turn.candidate < turn.best; };
  return ratio_of(turns.first(half)) < kWinningRatio &&
         ratio_of(turns.subspan(half)) < kWinningRatio &&
         2 * std::ranges::count_if(turns, is_won) > std::ssize(turns);
}

}  // namespace

/// The subject's ops, with the kernels of one library.
class Contest::Contender {
 public:
  Contender(const Subject& subject, const Path& library, ShapeClass shapes)
      : device_(subject.device) {
    for (const auto& [name, numbers] : subject.kernels) {
      AlteredOp& op = ops_.try_emplace(name, on_device(Op::find(name), device_)).first->second;
      const hg_kernel* code = load_kernels(library, name);
      for (const size_t number : numbers) op.replace(number, subject.arithmetic, shapes, *code++);
    }
  }

  [[nodiscard]] Op op_of(const Run& run) const { return ops_.at(run.call->op.name()).op(); }

  [[nodiscard]] double seconds(const Run& run) const {
    const Op op = op_of(run);
    return static_cast<double>(run.call->calls) *
           seconds_of(device_, [&] { run.data->run(op, run.pass); });
  }

 private:
  Device device_;
  std::map<std::string, AlteredOp> ops_;
};

Contest::Contest(const Subject& subject, std::function<void()> tick)
    : subject_(subject), tick_(std::move(tick)) {
  const Stopwatch watch;
  if (subject.device == Device()) {
    prepare();
  } else {
    constexpr double kLongestPreparation = 600;
    const auto work = [&] {
      prepare();
      return std::string();
    };
    const process::Outcome outcome = process::run_in_child(work, {kLongestPreparation, tick_});
    if (!outcome.failure.empty()) throw std::runtime_error(outcome.failure);
  }
  seconds_to_prepare_ = watch.seconds();
}

void Contest::prepare() const {
  for (const auto& [call, pass] : subject_.runs) {
    process::stop_if_interrupted();
    const bool is_known = !runs_.empty() && runs_.back().call == call;
    const auto data =
        is_known ? runs_.back().data : std::make_shared<const CallData>(*call, subject_.device);
    runs_.push_back({call, pass, data, data->results(call->op, pass)});
  }
}

Verdict Contest::screen(const Path& candidate, const Path& best) const {
  return match(candidate, best, false);
}

Verdict Contest::confirm(const Path& candidate, const Path& best) const {
  return match(candidate, best, true);
}

Verdict Contest::match(const Path& candidate, const Path& best, bool confirms) const {
  const auto work = [&] {
    if (runs_.empty()) prepare();
    const Contender ours(subject_, candidate, subject_.shapes);
    const Contender theirs(subject_, best, subject_.shapes);
    if (!confirms) check(ours);
    const std::vector<Turn> turns = time_in_turns(ours, theirs, confirms);
    const double ratio = ratio_of(turns);
    const bool wins = ratio < kWinningRatio && (!confirms || wins_throughout(turns));
    if (wins && confirms) check_other_shapes(Contender(subject_, candidate, ShapeClass::Any));
    return std::to_string(ratio) + (wins ? " 1" : " 0");
  };
  // Preparing ran each pass at least once, so this is many times what a match needs.
  // A device's driver also compiles the kernels.
  const double least = subject_.device == Device() ? 3 : 30;
  const double limit = (confirms ? 3 : 1) * (least + 20 * seconds_to_prepare_);
  const process::Outcome outcome = process::run_in_child(work, {limit, tick_});
  Verdict verdict{.failure = outcome.failure};
  if (verdict.failure.empty()) {
    std::istringstream last_line(outcome.output);
    if (!(last_line >> verdict.ratio >> verdict.wins)) verdict.failure = "it ends the process";
  }
  return verdict;
}

void Contest::check(const Contender& candidate) const {
  for (const Run& run : runs_) {
    require_agreement(run.data->results(candidate.op_of(run), run.pass), run.expected,
                      run.data->tolerance(), "for " + run.call->text);
  }
}

/// A row serves a whole class of shapes, and a schedule's faults mostly lie in its tails.
void Contest::check_other_shapes(const Contender& candidate) const {
  const std::array<std::function<int64_t(int64_t)>, 3> resizes = {
      [](int64_t extent) { return extent % 5 + 3; }, [](int64_t extent) { return extent % 29 + 8; },
      [](int64_t extent) { return extent - 1; }};
  for (const Run& run : runs_) {
    for (const auto& resize : resizes) {
      std::optional<CallData> data;
      Tensors expected;
      try {
        expected = data.emplace(run.call->resized(resize), subject_.device, 3)
                       .results(run.call->op, run.pass);
      } catch (const Error&) {
        continue;  // The sizes no longer fit together.
      }
      require_agreement(data.value().results(candidate.op_of(run), run.pass), expected,
                        data.value().tolerance(), "at other sizes of " + run.call->text);
    }
  }
}

std::vector<Turn> Contest::time_in_turns(const Contender& candidate, const Contender& best,
                                         bool confirms) const {
  const auto take_turn = [&](bool candidate_first) {
    Turn turn;
    for (const Run& run : runs_) {
      if (candidate_first) turn.candidate += candidate.seconds(run);
      turn.best += best.seconds(run);
      if (!candidate_first) turn.candidate += candidate.seconds(run);
    }
    return turn;
  };
  // A new process starts with page faults, and with threads that share a processor.
  take_turn(false);
  const size_t fewest_turns = confirms ? 12 : 5;
  const double fewest_seconds = confirms ? 0.7 : 0.25;
  // A spell of another program's work may last this long.
  constexpr double kShortestMatch = 0.06;
  std::vector<Turn> turns;
  for (const Stopwatch watch; turns.size() < fewest_turns || watch.seconds() < fewest_seconds;) {
    turns.push_back(take_turn(turns.size() % 2 == 0));
    const double hopeless = turns.size() == 1 ? 2 : turns.size() < 4 ? 1.25 : 1.1;
    if (watch.seconds() > kShortestMatch && ratio_of(turns) > hopeless) break;
  }
  return turns;
}

}  // namespace halograd::tuner
