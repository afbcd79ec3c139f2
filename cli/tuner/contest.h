// Checks a candidate's kernels, and times them in turns with the best so far.
#pragma once

#include "cli/tuner/subjects.h"

namespace halograd::tuner {

struct Verdict {
  double ratio = 1;  ///< The candidate's time over the other's.
  bool wins = false;
  std::string failure;
};

/// The seconds that each side took.
struct Turn {
  double candidate = 0;
  double best = 0;
};

class Contest {
 public:
  /// `tick` is called now and then during a match.
  Contest(const Subject& subject, std::function<void()> tick);

  /// A short match, which a candidate leaves as soon as it is clearly slower.
  [[nodiscard]] Verdict screen(const std::filesystem::path& candidate,
                               const std::filesystem::path& best) const;
  /// A longer one in a new process, with a check at other shapes too.
  [[nodiscard]] Verdict confirm(const std::filesystem::path& candidate,
                                const std::filesystem::path& best) const;

 private:
  struct Run {
    const CallSpec* call;
    Pass pass;
    std::shared_ptr<const CallData> data;
    Tensors expected;
  };
  class Contender;

  void prepare() const;
  [[nodiscard]] Verdict match(const std::filesystem::path& candidate,
                              const std::filesystem::path& best, bool confirms) const;
  void check(const Contender& candidate) const;
  void check_other_shapes(const Contender& candidate) const;
  [[nodiscard]] std::vector<Turn> time_in_turns(const Contender& candidate, const Contender& best,
                                                bool confirms) const;

  const Subject& subject_;
  std::function<void()> tick_;
  /// For a device each match makes them anew, since a driver's state does not survive a fork.
  mutable std::vector<Run> runs_;
  double seconds_to_prepare_ = 0;
};

}  // namespace halograd::tuner
