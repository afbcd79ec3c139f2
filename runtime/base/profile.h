#pragma once

#include <chrono>
#include <string_view>

namespace halograd::internal {

/// Reports its lifetime to this thread's Profile, if there is one and no outer timer runs.
class OpTimer {
 public:
  explicit OpTimer(std::string_view op, std::string_view suffix = "");
  OpTimer(const OpTimer&) = delete;
  OpTimer& operator=(const OpTimer&) = delete;
  ~OpTimer();

 private:
  std::string_view op_;
  std::string_view suffix_;
  bool running_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace halograd::internal
