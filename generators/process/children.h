// Child processes, so that what crashes or hangs takes nothing else with it.
#pragma once

#include <cmath>
#include <csignal>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

namespace halograd::process {

struct Outcome {
  std::string output;   ///< Of both streams.
  std::string failure;  ///< Empty if the work ran to its end.
  bool timed_out = false;
};

struct Supervision {
  double seconds = INFINITY;           ///< Then all that are left are ended.
  std::function<void()> tick = [] {};  ///< Called now and then meanwhile.
  size_t at_once = SIZE_MAX;
  bool stops_at_failure = false;  ///< No further piece starts, and those get no Outcome.
};

/// What it returns is added to its output, and so is what it throws.
using Work = std::function<std::string()>;

/// Runs each piece of work in a process of its own.
std::vector<Outcome> run_in_children(const std::vector<Work>& works,
                                     const Supervision& supervision);

/// The same for one piece of work, which must return one line. Only that is kept as its output, as
/// a device's driver may print too.
Outcome run_in_child(const Work& work, const Supervision& supervision = {});

/// In a child: ends it as a failure. A signal's handler may call this.
[[noreturn]] void fail_child(const std::string& why);

/// In a child: has it fail if it uses this much more processor time.
void allow_seconds(int seconds);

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

}  // namespace halograd::process
