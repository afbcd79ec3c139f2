// What the checks of indices have found on one stream. No call waits for that, so it is gathered on
// the device and read when the host waits anyway.
#pragma once

#include <exception>
#include <mutex>
#include <vector>

#include "runtime/device/backend.h"

namespace halograd::internal {

/// Makes the error for a positive code of a check's kernel.
class Complaint {
 public:
  Complaint(std::string_view op, std::string argument, std::string message, std::string range)
      : op_(op),
        argument_(std::move(argument)),
        message_(std::move(message)),
        range_(std::move(range)) {}

  [[nodiscard]] Error error(int64_t code) const;
  /// The error's message, for a place where the code is not known.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Complaint for_any_sizes() const {
    return {op_, argument_, message_, range_.empty() ? "" : "its range"};
  }
  auto operator<=>(const Complaint&) const = default;

 private:
  std::string op_;
  std::string argument_;
  std::string message_;
  std::string range_;  ///< Of the valid indices. Empty for another condition, which has a message.
};

class Verdicts {
 public:
  /// `code` is on the device, and `stream` must be the one that these verdicts belong to.
  void add(Backend& backend, void* stream, const void* code,
           std::shared_ptr<const Complaint> complaint);
  /// Waits for all verdicts, forgets them, and gives the first failure or null. They are read
  /// through `stream`, since their own may have been destroyed.
  std::exception_ptr take(Backend& backend, void* stream, bool is_own);

 private:
  static constexpr size_t kPage = 4096;

  void start_reading(Backend& backend, void* stream);
  void finish_reading(Backend& backend);

  std::mutex mutex_;
  int64_t* on_device_ = nullptr;
  int64_t* on_host_ = nullptr;
  std::vector<std::shared_ptr<const Complaint>> unread_;
  std::vector<std::shared_ptr<const Complaint>> being_read_;
  Event read_;
  std::exception_ptr failure_;
};

}  // namespace halograd::internal
