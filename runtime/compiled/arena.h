// Gives buffers their places in one block of memory, by when each is alive.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace halograd::internal {

/// The first and the last call that touch a buffer.
struct Lifetime {
  int first = INT32_MAX;
  int last = -1;
};

struct Arena {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

Arena plan_arena(std::span<const Lifetime> lifetimes, std::span<const int64_t> sizes);

}  // namespace halograd::internal
