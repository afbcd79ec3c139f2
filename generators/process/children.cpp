#include "generators/process/children.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <list>
#include <system_error>

namespace halograd::process {
namespace {

constexpr const char* kUnfinished = "it does not finish";

volatile std::sig_atomic_t interrupted = 0;

[[noreturn]] void throw_system_error(const std::string& what, int number = errno) {
  throw std::system_error(number, std::generic_category(), what);
}

int wait_for(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

[[noreturn]] void be_child(const Work& work, int output) {
  setpgid(0, 0);
  // A compiler that it has started must not outlive a parent that is killed.
  std::signal(SIGTERM, [](int /*number*/) { kill(0, SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // A test runner's handlers would report a crash as their own.
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV})
    std::signal(number, SIG_DFL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  try {
    dprintf(STDOUT_FILENO, "%s", work().c_str());
  } catch (const std::exception& error) {
    fail_child(error.what());
  }
  _exit(0);
}

/// A process that leads a group, so that all it has started ends with it.
class Child {
 public:
  explicit Child(const Work& work) {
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
      outcome_.timed_out = WTERMSIG(status) == SIGPROF;
      outcome_.failure = outcome_.timed_out
                             ? kUnfinished
                             : std::string("it crashes: ") + strsignal(WTERMSIG(status));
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
    outcome_.failure = kUnfinished;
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

std::vector<Outcome> run_in_children(const std::vector<Work>& works,
                                     const Supervision& supervision) {
  using Clock = std::chrono::steady_clock;
  constexpr int kTickMilliseconds = 250;
  std::list<Child> children;
  std::vector<Child*> running;
  bool may_start = true;
  for (double seconds = supervision.seconds;;) {
    while (may_start && children.size() < works.size() && running.size() < supervision.at_once)
      running.push_back(&children.emplace_back(works[children.size()]));
    if (running.empty() || seconds <= 0) break;
    stop_if_interrupted();
    supervision.tick();
    std::vector<pollfd> pipes;
    pipes.reserve(running.size());
    for (const Child* child : running) pipes.push_back({child->pipe(), POLLIN, 0});
    const Clock::time_point start = Clock::now();
    poll(pipes.data(), pipes.size(), kTickMilliseconds);
    // The time for which this process was suspended does not count.
    const std::chrono::duration<double> waited = Clock::now() - start;
    seconds -= std::min(waited.count(), 2e-3 * kTickMilliseconds);
    for (size_t at = 0; at < running.size(); ++at) {
      if (pipes[at].revents != 0) running[at]->read_output();
      if (supervision.stops_at_failure && !running[at]->outcome().failure.empty())
        may_start = false;
    }
    std::erase_if(running, [](const Child* child) { return child->pipe() < 0; });
  }
  std::vector<Outcome> outcomes;
  for (Child& child : children) {
    child.stop();
    outcomes.push_back(child.outcome());
  }
  return outcomes;
}

Outcome run_in_child(const Work& work, const Supervision& supervision) {
  Outcome outcome = run_in_children({[&] { return "\n" + work(); }}, supervision).at(0);
  outcome.output.erase(0, outcome.output.rfind('\n') + 1);
  return outcome;
}

void fail_child(const std::string& why) {
  dprintf(STDOUT_FILENO, "%s", why.c_str());
  _exit(1);
}

void allow_seconds(int seconds) {
  const itimerval limit{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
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

}  // namespace halograd::process
