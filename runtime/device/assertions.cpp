#include "runtime/device/assertions.h"

#include <map>

namespace halograd::internal {
namespace {

struct AssertedCodes {
  std::mutex mutex;
  std::map<std::pair<const Stream*, Complaint>, int64_t*> places;
};

/// Never destroyed, since other threads may still make calls while the process ends.
AssertedCodes& asserted_codes() {
  static AssertedCodes& codes = *new AssertedCodes;
  return codes;
}

}  // namespace

int64_t* place_for_code(Backend& backend, const Stream& stream, const Complaint& complaint) {
  AssertedCodes& codes = asserted_codes();
  std::pair key(&stream, complaint.for_any_sizes());
  std::unique_lock lock(codes.mutex);
  if (const auto known = codes.places.find(key); known != codes.places.end()) return known->second;
  lock.unlock();  // A failure of the driver's looks through the places.
  auto* place = static_cast<int64_t*>(backend.allocate_on_host(sizeof(int64_t)));
  *place = 0;
  lock.lock();
  return codes.places.try_emplace(std::move(key), place).first->second;
}

void throw_failed_assertion() {
  AssertedCodes& codes = asserted_codes();
  const std::lock_guard lock(codes.mutex);
  for (const auto& [key, code] : codes.places) {
    if (*code > 0) throw key.second.error(*code);
  }
}

}  // namespace halograd::internal
