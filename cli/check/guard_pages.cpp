#include "cli/check/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "cli/check/array.h"
#include "cli/check/random.h"
#include "generators/process/children.h"
#include "runtime/base/memory.h"

namespace halograd::check {
namespace {

constexpr size_t kLargestBuffer = size_t{1} << 31;
/// Wide enough to catch a read that is some rows away.
constexpr size_t kGuardBytes = size_t{1} << 20;

std::atomic<uint64_t> side_seed{0};

size_t aligned(size_t bytes) {
  return (bytes + kGuardedAlignment - 1) / kGuardedAlignment * kGuardedAlignment;
}

bool holds_marker(const char* begin, const char* end) {
  return begin == end || (static_cast<uint8_t>(*begin) == kMarker &&
                          std::memcmp(begin, begin + 1, end - begin - 1) == 0);
}

/// Keeps its regions for reuse, since mapping one costs more than most calls do.
class Arena {
 public:
  static Arena& instance() {
    // Never destroyed, since static tensors may be released after it would be.
    static Arena& arena = *new Arena;
    return arena;
  }

  void* allocate(size_t bytes) {
    if (bytes > kLargestBuffer) return nullptr;
    const size_t capacity = std::max(std::bit_ceil(bytes), page_);
    const std::lock_guard lock(mutex_);
    char* region = take_region(capacity);
    if (region == nullptr) return nullptr;
    char* data = lies_at_back(bytes) ? region + capacity - aligned(bytes) : region;
    in_use_[data] = {region, capacity, bytes};
    return data;
  }

  bool release(void* memory) {
    const std::lock_guard lock(mutex_);
    const auto found = in_use_.find(static_cast<char*>(memory));
    if (found == in_use_.end()) return false;
    const auto [data, block] = *found;
    in_use_.erase(found);
    const bool before = !holds_marker(block.region, data);
    if (before || !holds_marker(data + block.bytes, block.region + block.capacity)) {
      stray_write_ = std::string("it writes ") + (before ? "before" : "past") + " a buffer of " +
                     std::to_string(block.bytes) + " bytes";
      std::memset(block.region, kMarker, block.capacity);
    }
    std::memset(data, kMarker, block.bytes);
    free_[std::countr_zero(block.capacity)].push_back(block.region);
    return true;
  }

  std::string take_stray_write() {
    const std::lock_guard lock(mutex_);
    return std::exchange(stray_write_, "");
  }

  /// Takes no lock, as it serves a process that has crashed.
  [[nodiscard]] std::string describe(const char* address) const {
    std::string text = "far from any buffer";
    auto nearest = static_cast<ptrdiff_t>(kGuardBytes);
    for (const auto& [data, block] : in_use_) {
      const ptrdiff_t gap = address < data ? data - address : address - (data + block.bytes);
      if (gap > nearest) continue;
      nearest = gap;
      text = std::to_string(gap) + " bytes " + (address < data ? "before" : "past the end of") +
             " a buffer of " + std::to_string(block.bytes) + " bytes";
    }
    return text;
  }

 private:
  struct Block {
    char* region;
    size_t capacity;
    size_t bytes;
  };

  char* take_region(size_t capacity) {
    if (std::vector<char*>& kept = free_[std::countr_zero(capacity)]; !kept.empty()) {
      char* region = kept.back();
      kept.pop_back();
      return region;
    }
    void* whole =
        mmap(nullptr, capacity + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (whole == MAP_FAILED) return nullptr;
    char* region = static_cast<char*>(whole) + kGuardBytes;
    if (mprotect(region, capacity, PROT_READ | PROT_WRITE) != 0) return nullptr;
    std::memset(region, kMarker, capacity);
    return region;
  }

  const size_t page_ = sysconf(_SC_PAGESIZE);
  std::mutex mutex_;
  std::array<std::vector<char*>, 64> free_;
  std::map<char*, Block> in_use_;
  std::string stray_write_;
};

}  // namespace

void use_guard_pages(uint64_t seed) {
  static constexpr internal::ExactAllocator kAllocator{
      [](size_t bytes) { return Arena::instance().allocate(bytes); },
      [](void* memory) { return Arena::instance().release(memory); }};
  side_seed = seed;
  internal::exact_allocator = &kAllocator;
}

// The order in which threads allocate varies, so only the size has a say.
bool lies_at_back(size_t bytes) { return Random(side_seed + aligned(bytes)).one_in(2); }

void expect_no_stray_write() {
  if (const std::string write = Arena::instance().take_stray_write(); !write.empty())
    throw Failure(write);
}

std::string describe_address(const void* address) {
  return Arena::instance().describe(static_cast<const char*>(address));
}

void report_stray_accesses() {
  struct sigaction on_fault{};
  on_fault.sa_flags = SA_SIGINFO;
  on_fault.sa_sigaction = [](int /*number*/, siginfo_t* fault, void* /*context*/) {
    process::fail_child("it touches memory " + describe_address(fault->si_addr));
  };
  sigaction(SIGSEGV, &on_fault, nullptr);
}

}  // namespace halograd::check
