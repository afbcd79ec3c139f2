#include "runtime/device/verdicts.h"

#include <utility>

namespace halograd::internal {

Error Complaint::error(int64_t code) const {
  if (range_.empty()) return {ErrorKind::InvalidArgument, text()};
  const int64_t index = code % 2 == 0 ? code / 2 - 1 : -(code / 2) - 1;
  return {ErrorKind::IndexOutOfRange, op_ + ": " + argument_ + ": the index " +
                                          std::to_string(index) + " is outside " + range_};
}

std::string Complaint::text() const {
  return op_ + ": " + argument_ + ": " +
         (range_.empty() ? message_ : "an index is outside " + range_);
}

void Verdicts::add(Backend& backend, void* stream, const void* code,
                   std::shared_ptr<const Complaint> complaint) {
  const std::lock_guard lock(mutex_);
  constexpr size_t kBytes = kPage * sizeof(int64_t);
  if (on_host_ == nullptr) on_host_ = static_cast<int64_t*>(backend.allocate_on_host(kBytes));
  if (on_device_ == nullptr) on_device_ = static_cast<int64_t*>(allocate_for_good(kBytes));
  if (unread_.size() == kPage) {
    // The page before was sent off thousands of launches ago, so this seldom waits.
    finish_reading(backend);
    start_reading(backend, stream);
  }
  backend.copy(stream, Backend::Direction::Within, on_device_ + unread_.size(), code,
               sizeof(int64_t));
  unread_.push_back(std::move(complaint));
}

std::exception_ptr Verdicts::take(Backend& backend, void* stream, bool is_own) {
  const std::lock_guard lock(mutex_);
  finish_reading(backend);
  if (!unread_.empty()) {
    if (!is_own) backend.wait_for_all();
    start_reading(backend, stream);
    finish_reading(backend);
  }
  return std::exchange(failure_, nullptr);
}

void Verdicts::start_reading(Backend& backend, void* stream) {
  backend.copy(stream, Backend::Direction::ToHost, on_host_, on_device_,
               unread_.size() * sizeof(int64_t));
  read_ = backend.record(stream);
  being_read_.swap(unread_);
}

void Verdicts::finish_reading(Backend& backend) {
  if (being_read_.empty()) return;
  backend.wait_for_event(read_);
  read_ = nullptr;
  for (size_t index = 0; index < being_read_.size() && failure_ == nullptr; ++index) {
    if (on_host_[index] > 0)
      failure_ = std::make_exception_ptr(being_read_[index]->error(on_host_[index]));
  }
  being_read_.clear();
}

}  // namespace halograd::internal
