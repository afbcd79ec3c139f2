#pragma once

#include <ostream>
#include <string>

#include "cli/calls/timing.h"

namespace halograd::tuner {

/// The time budget, its bar, and the lines that are printed above the bar.
class Progress {
 public:
  /// The bar is drawn only if `errors` is a terminal.
  Progress(double budget, std::ostream& out, std::ostream& errors);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  [[nodiscard]] double seconds_left() const { return budget_ - watch_.seconds(); }
  void set_status(std::string status) { status_ = std::move(status); }
  void draw() const;
  void say(const std::string& line) const;
  void warn(const std::string& line) const;

 private:
  void erase() const;

  double budget_;
  std::ostream& out_;
  std::ostream& errors_;
  bool has_bar_;
  Stopwatch watch_;
  std::string status_;
};

}  // namespace halograd::tuner
