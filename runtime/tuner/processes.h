// Child processes, so that what crashes or hangs takes nothing else with it.
#pragma once

#include <csignal>
#include <exception>
#include <functional>
#include <string>
#include <vector>

namespace halograd::tuner {

struct Outcome {
  std::string output;   ///< Of both streams.
  std::string failure;  ///< Empty if the work ran to its end.
  bool timed_out = false;
};

/// Runs each piece of work in a process of its own, all at once, and ends them after `seconds`.
/// What a piece returns is added to its output. `tick` is called now and then meanwhile.
std::vector<Outcome> run_in_children(const std::vector<std::function<std::string()>>& works,
                                     double seconds, const std::function<void()>& tick);

/// The same for one piece of work, which must return one line. Only that is kept as its output, as
/// a device's driver may print too.
Outcome run_in_child(const std::function<std::string()>& work, double seconds,
                     const std::function<void()>& tick);

/// Waits for the program, and throws if it fails. Only for the work of run_in_children().
void run_program(const std::vector<std::string>& command);

class Interrupted : public std::exception {};

/// While it lives, Ctrl-C and SIGTERM make run_in_children() and stop_if_interrupted() throw.
class CatchInterrupts {
 public:
  CatchInterrupts();
  CatchInterrupts(const CatchInterrupts&) = delete;
  CatchInterrupts& operator=(const CatchInterrupts&) = delete;
  ~CatchInterrupts();

 private:
  struct sigaction on_interrupt_{};
  struct sigaction on_termination_{};
};

void stop_if_interrupted();

}  // namespace halograd::tuner
