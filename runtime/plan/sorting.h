// The one step that is plain C++: a comparison sort does not fit Halide's loops.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/plan/geometry.h"

namespace halograd::internal {

/// Brings the first `wanted` entries to the front, in order. If that is all of them, equal ones
/// stay in their order. Otherwise the choice among equal ones is that of the algorithms in ATen's
/// topk.
template <class Entry, class Before>
void sort_leading(std::vector<Entry>& entries, int64_t wanted, const Before& before) {
  constexpr int64_t kFewEnoughForAHeap = 64;
  const auto first = entries.begin();
  // For these, stable_sort would spend most of its time allocating.
  constexpr int64_t kFewEnoughToInsert = 16;
  if (wanted >= std::ssize(entries) && std::ssize(entries) <= kFewEnoughToInsert) {
    for (auto next = first; next != entries.end(); ++next) {
      for (auto at = next; at != first && before(*at, *(at - 1)); --at) std::iter_swap(at, at - 1);
    }
  } else if (wanted >= std::ssize(entries)) {
    std::stable_sort(first, entries.end(), before);
  } else if (wanted * kFewEnoughForAHeap <= std::ssize(entries)) {
    std::partial_sort(first, first + wanted, entries.end(), before);
  } else {
    std::nth_element(first, first + wanted - 1, entries.end(), before);
    std::sort(first, first + wanted - 1, before);
  }
}

/// Plans a step whose `sorts` is set.
void plan_sort(Plan& plan, const Geometry& geometry, const Step& step);

}  // namespace halograd::internal
