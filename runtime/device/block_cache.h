// A context's memory, kept for reuse, since drivers allocate slowly and wait when they free.
#pragma once

#include <unistd.h>

#include <map>
#include <mutex>
#include <vector>

#include "runtime/device/backend.h"

namespace halograd::internal {

class BlockCache;
struct Stream;

struct DeviceBlock {
  char* address = nullptr;
  size_t bytes = 0;
  /// Null if the memory is a front end's.
  BlockCache* cache = nullptr;
  /// Only this stream gets the block again, so its own work needs no event.
  const Stream* home = nullptr;
  /// The end of the latest work of each other stream that has used it.
  std::vector<std::pair<const Stream*, Event>> visits;
};

using SharedBlock = std::shared_ptr<DeviceBlock>;

class BlockCache {
 public:
  explicit BlockCache(Backend& backend) : backend_(backend) {}

  /// Null if there is no memory.
  SharedBlock take(const Stream& stream, size_t bytes);
  void note_visit(DeviceBlock& block, const Stream& visitor, Event end);
  /// Frees the blocks that are not in use.
  void clear();

 private:
  using Key = std::pair<const Stream*, size_t>;
  using Blocks = std::multimap<Key, DeviceBlock>;

  Blocks::node_type reuse(const Stream& stream, size_t bytes);
  Blocks::node_type allocate(const Stream& stream, size_t bytes);
  void give_back(Blocks::node_type node) noexcept;

  Backend& backend_;
  pid_t process_ = getpid();
  std::mutex mutex_;
  Blocks free_;
  size_t used_ = 0;
  size_t peak_ = 0;
  size_t cached_ = 0;
};

}  // namespace halograd::internal
