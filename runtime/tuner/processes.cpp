#include "runtime/tuner/processes.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <list>
#include <system_error>

#include "runtime/tuner/timing.h"

namespace halograd::tuner {
namespace {

volatile std::sig_atomic_t interrupted = 0;

[[noreturn]] void throw_system_error(const std::string& what, int number = errno) {
  throw std::system_error(number, std::generic_category(), what);
}

int wait_for(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

[[noreturn]] void be_child(const std::function<std::string()>& work, int output) {
  setpgid(0, 0);
  // A compiler that it has started must not outlive a tuner that is killed.
  std::signal(SIGTERM, [](int /*number*/) { kill(0, SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  try {
    dprintf(STDOUT_FILENO, "%s", work().c_str());
  } catch (const std::exception& error) {
    dprintf(STDOUT_FILENO, "%s", error.what());
    _exit(1);
  }
  _exit(0);
}

/// A process that leads a group, so that all it has started ends with it.
class Child {
 public:
  explicit Child(const std::function<std::string()>& work) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_system_error("cannot make a pipe");
    process_ = fork();
    if (process_ == 0) be_child(work, ends[1]);
    close(ends[1]);
    pipe_ = ends[0];
    if (process_ < 0) {
      close(pipe_);
      throw_system_error("cannot start a process");
    }
    setpgid(process_, process_);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  /// Negative once it has ended.
  [[nodiscard]] int pipe() const { return pipe_; }
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  void read_output() {
    constexpr size_t kMostKept = 1 << 16;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(pipe_, bytes.data(), bytes.size());
    if (count > 0 && outcome_.output.size() < kMostKept)
      outcome_.output.append(bytes.data(), count);
    if (count != 0) return;
    const int status = reap();
    if (WIFSIGNALED(status)) {
      outcome_.failure = std::string("it crashes: ") + strsignal(WTERMSIG(status));
    } else if (status != 0) {
      outcome_.failure = outcome_.output.substr(0, outcome_.output.find_last_not_of('\n') + 1);
      if (outcome_.failure.empty()) outcome_.failure = "it fails";
    }
  }

  void stop() {
    if (pipe_ < 0) return;
    kill(-process_, SIGKILL);
    reap();
    outcome_.timed_out = true;
    outcome_.failure = "it does not finish";
  }

 private:
  int reap() {
    close(pipe_);
    pipe_ = -1;
    return wait_for(process_);
  }

  pid_t process_;
  int pipe_;
  Outcome outcome_;
};

}  // namespace

std::vector<Outcome> run_in_children(const std::vector<std::function<std::string()>>& works,
                                     double seconds, const std::function<void()>& tick) {
  constexpr int kTickMilliseconds = 250;
  std::list<Child> children;
  for (const auto& work : works) children.emplace_back(work);
  const auto is_running = [](const Child& child) { return child.pipe() >= 0; };
  while (seconds > 0 && std::ranges::any_of(children, is_running)) {
    stop_if_interrupted();
    tick();
    std::vector<pollfd> pipes;
    for (const Child& child : children) pipes.push_back({child.pipe(), POLLIN, 0});
    const Stopwatch watch;
    poll(pipes.data(), pipes.size(), kTickMilliseconds);
    // The time for which the tuner was suspended does not count.
    seconds -= std::min(watch.seconds(), 2e-3 * kTickMilliseconds);
    auto ready = pipes.begin();
    for (Child& child : children) {
      if ((ready++)->revents != 0) child.read_output();
    }
  }
  std::vector<Outcome> outcomes;
  for (Child& child : children) {
    child.stop();
    outcomes.push_back(child.outcome());
  }
  return outcomes;
}

Outcome run_in_child(const std::function<std::string()>& work, double seconds,
                     const std::function<void()>& tick) {
  Outcome outcome = run_in_children({[&] { return "\n" + work(); }}, seconds, tick).at(0);
  outcome.output.erase(0, outcome.output.rfind('\n') + 1);
  return outcome;
}

void run_program(const std::vector<std::string>& command) {
  std::vector<std::string> copy = command;
  std::vector<char*> words;
  words.reserve(copy.size() + 1);
  for (std::string& word : copy) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t process = 0;
  const int error = posix_spawnp(&process, words[0], nullptr, nullptr, words.data(), environ);
  if (error != 0) throw_system_error("cannot run " + command[0], error);
  const int status = wait_for(process);
  // A program that exits by itself has said why.
  if (status != 0) throw std::runtime_error(WIFSIGNALED(status) ? command[0] + " crashes" : "");
}

CatchInterrupts::CatchInterrupts() {
  interrupted = 0;
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) { interrupted = 1; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &on_interrupt_);
  sigaction(SIGTERM, &action, &on_termination_);
}

CatchInterrupts::~CatchInterrupts() {
  sigaction(SIGINT, &on_interrupt_, nullptr);
  sigaction(SIGTERM, &on_termination_, nullptr);
}

void stop_if_interrupted() {
  if (interrupted != 0) throw Interrupted();
}

}  // namespace halograd::tuner
