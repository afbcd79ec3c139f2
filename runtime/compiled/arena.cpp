#include "runtime/compiled/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace halograd::internal {
namespace {

/// Hands out the smallest gap that fits, and else grows.
class Gaps {
 public:
  int64_t take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, start] = *fit;
      remove(start);
      if (size > bytes) add(start + bytes, size - bytes);
      return start;
    }
    int64_t start = end_;
    if (!by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == end_) {
      start = by_start_.rbegin()->first;
      remove(start);
    }
    end_ = start + bytes;
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += remove(start + bytes);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      --before;
      if (before->first + before->second == start) {
        start = before->first;
        bytes += remove(start);
      }
    }
    add(start, bytes);
  }

  [[nodiscard]] int64_t end() const { return end_; }

 private:
  void add(int64_t start, int64_t bytes) {
    by_start_[start] = bytes;
    by_size_.emplace(bytes, start);
  }

  int64_t remove(int64_t start) {
    const int64_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace

Arena plan_arena(std::span<const Lifetime> lifetimes, std::span<const int64_t> sizes) {
  // With a line to spare, buffers whose sizes are powers of two do not meet in the same sets.
  constexpr int64_t kLine = 64;
  const auto room = [&](size_t buffer) {
    return ((sizes[buffer] + kLine - 1) / kLine + 1) * kLine;
  };
  std::vector<std::tuple<int, bool, size_t>> events;
  for (size_t buffer = 0; buffer < lifetimes.size(); ++buffer) {
    if (lifetimes[buffer].last < 0) continue;
    events.emplace_back(lifetimes[buffer].first, false, buffer);
    events.emplace_back(lifetimes[buffer].last, true, buffer);
  }
  std::ranges::sort(events);
  Arena arena{std::vector<int64_t>(lifetimes.size())};
  Gaps gaps;
  for (const auto& [call, ends, buffer] : events) {
    if (ends) {
      gaps.give_back(arena.offsets[buffer], room(buffer));
    } else {
      arena.offsets[buffer] = gaps.take(room(buffer));
    }
  }
  arena.bytes = gaps.end();
  return arena;
}

}  // namespace halograd::internal
