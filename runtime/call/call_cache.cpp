// Programs repeat their calls, so each thread keeps its latest ones.
#include <algorithm>
#include <array>

#include "runtime/base/per_thread.h"
#include "runtime/call/prepared_call.h"

namespace halograd::internal {
namespace {

class CallCache {
 public:
  std::shared_ptr<PreparedCall> get(const Request& request) {
    Set& set = sets_[request.hash % sets_.size()];
    for (auto way = set.begin(); way != set.end() && way->call != nullptr; ++way) {
      if (way->hash != request.hash || !way->call->has_layout_of(request)) continue;
      if (!way->call->has_values_of(request)) {
        // A call that is still running, further up this stack, needs its own values.
        if (way->call.use_count() > 1 || !way->call->takes_other_values()) continue;
        way->call->take_values_of(request);
      }
      if (way != set.begin()) std::rotate(set.begin(), way, way + 1);
      return set[0].call;
    }
    auto call = std::make_shared<PreparedCall>(request);
    if (tensors_ > kMostTensors) clear();
    if (set.back().call != nullptr) tensors_ -= set.back().call->places.size();
    tensors_ += call->places.size();
    std::rotate(set.begin(), set.end() - 1, set.end());
    set[0] = {request.hash, call};
    return call;
  }

  void clear() {
    sets_.fill({});
    tensors_ = 0;
  }

 private:
  /// A call of long lists takes memory in proportion.
  static constexpr size_t kMostTensors = 32768;

  struct Way {
    uint64_t hash = 0;
    std::shared_ptr<PreparedCall> call;
  };
  /// The latest first.
  using Set = std::array<Way, 4>;

  std::array<Set, 512> sets_;
  size_t tensors_ = 0;
};

}  // namespace

std::shared_ptr<PreparedCall> prepare(const Request& request) {
  auto* cache = per_thread<CallCache>();
  return cache != nullptr ? cache->get(request) : std::make_shared<PreparedCall>(request);
}

void forget_prepared_calls() {
  if (auto* cache = per_thread<CallCache>()) cache->clear();
}

}  // namespace halograd::internal
