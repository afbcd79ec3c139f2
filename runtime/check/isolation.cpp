#include "runtime/check/isolation.h"

#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "runtime/check/guard_pages.h"

namespace halograd::check {
namespace {

const Shared<FixedText>* report = nullptr;

[[noreturn]] void leave(const std::string& failure) {
  (*report)->set(failure);
  _exit(0);
}

[[noreturn]] void run_child(const std::function<void()>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A test runner's handlers would report the crash as their own.
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF}) std::signal(number, SIG_DFL);
  struct sigaction on_fault{};
  on_fault.sa_flags = SA_SIGINFO;
  on_fault.sa_sigaction = [](int /*number*/, siginfo_t* fault, void* /*context*/) {
    leave("it touches memory " + describe_address(fault->si_addr));
  };
  sigaction(SIGSEGV, &on_fault, nullptr);
  try {
    work();
  } catch (const std::exception& error) {
    leave(error.what());
  }
  leave("");
}

}  // namespace

std::string failure_in_child(const std::function<void()>& work) {
  const Shared<FixedText> failure;
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    report = &failure;
    run_child(work);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "lost a process");
  }
  if (status == 0) return failure->get();
  if (!WIFSIGNALED(status)) return "it exits with the code " + std::to_string(WEXITSTATUS(status));
  return WTERMSIG(status) == SIGPROF ? "it does not finish"
                                     : std::string("it crashes: ") + strsignal(WTERMSIG(status));
}

void allow_seconds(int seconds) {
  const itimerval limit{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

}  // namespace halograd::check
