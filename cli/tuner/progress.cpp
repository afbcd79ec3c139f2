#include "cli/tuner/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>

namespace halograd::tuner {

Progress::Progress(double budget, std::ostream& out, std::ostream& errors)
    : budget_(budget),
      out_(out),
      errors_(errors),
      has_bar_(&errors == &std::cerr && isatty(STDERR_FILENO) != 0) {}

void Progress::draw() const {
  if (!has_bar_) return;
  constexpr size_t kLength = 20;
  const double spent = std::min(watch_.seconds(), budget_);
  std::string bar(static_cast<size_t>(kLength * spent / budget_), '#');
  bar.resize(kLength, '.');
  const std::string line = "[" + bar + "] " + std::to_string(static_cast<int64_t>(spent)) + "/" +
                           std::to_string(static_cast<int64_t>(budget_)) + " s  " + status_;
  winsize terminal{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) == 0 && terminal.ws_col > 0;
  erase();
  errors_ << line.substr(0, (is_known ? terminal.ws_col : 80) - 1) << std::flush;
}

void Progress::erase() const {
  if (has_bar_) errors_ << "\r\033[K" << std::flush;
}

void Progress::say(const std::string& line) const {
  erase();
  out_ << line << '\n' << std::flush;
}

void Progress::warn(const std::string& line) const {
  erase();
  errors_ << line << '\n' << std::flush;
}

}  // namespace halograd::tuner
