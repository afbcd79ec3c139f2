#include "runtime/device/block_cache.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "runtime/device/device_scope.h"

namespace halograd::internal {
namespace {

/// Tools that find accesses out of bounds need every block to have its exact size.
bool caches_blocks() {
  static const bool caches = [] {
    const char* setting = std::getenv("HALOGRAD_DEVICE_CACHE");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return caches;
}

/// Eight sizes for each doubling.
size_t block_size(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 512);
  return (bytes + step - 1) / step * step;
}

}  // namespace

SharedBlock BlockCache::take(const Stream& stream, size_t bytes) {
  // It holds the map's node, so that giving a block back allocates nothing.
  struct Loan {
    ~Loan() {
      if (!node.empty()) node.mapped().cache->give_back(std::move(node));
    }
    Blocks::node_type node;
  };
  const auto loan = std::make_shared<Loan>();
  if (caches_blocks()) bytes = block_size(bytes);
  loan->node = reuse(stream, bytes);
  if (loan->node.empty()) loan->node = allocate(stream, bytes);
  if (loan->node.empty()) return nullptr;
  DeviceBlock& block = loan->node.mapped();
  for (const auto& [visitor, end] : block.visits) backend_.order_after(stream.handle, end);
  block.visits.clear();
  return {loan, &block};
}

BlockCache::Blocks::node_type BlockCache::reuse(const Stream& stream, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = free_.lower_bound({&stream, bytes});
  if (found == free_.end() || found->second.home != &stream || found->second.bytes > 2 * bytes)
    return {};
  cached_ -= found->second.bytes;
  peak_ = std::max(peak_, used_ += found->second.bytes);
  return free_.extract(found);
}

BlockCache::Blocks::node_type BlockCache::allocate(const Stream& stream, size_t bytes) {
  // Shapes and streams that come and go must not pile up. But freeing waits, so it must be rare.
  constexpr size_t kAlwaysKept = size_t{1} << 30;
  std::unique_lock lock(mutex_);
  const bool piles_up = cached_ > std::max(2 * peak_, kAlwaysKept);
  lock.unlock();
  if (piles_up) clear();

  Blocks made{{{&stream, bytes}, {nullptr, bytes, this, &stream}}};
  void* memory = backend_.allocate(bytes);
  if (memory == nullptr) {
    clear();
    memory = backend_.allocate(bytes);
  }
  if (memory == nullptr) return {};
  made.begin()->second.address = static_cast<char*>(memory);
  lock.lock();
  peak_ = std::max(peak_, used_ += bytes);
  return made.extract(made.begin());
}

void BlockCache::give_back(Blocks::node_type node) noexcept {
  if (getpid() != process_) return;  // After fork(), the lock may be held for good.
  const DeviceBlock& block = node.mapped();
  if (!caches_blocks()) backend_.free(block.address);
  const std::lock_guard lock(mutex_);
  used_ -= block.bytes;
  if (!caches_blocks()) return;
  cached_ += block.bytes;
  free_.insert(std::move(node));
}

void BlockCache::note_visit(DeviceBlock& block, const Stream& visitor, Event end) {
  const std::lock_guard lock(mutex_);
  std::erase_if(block.visits, [&](const auto& visit) { return visit.first == &visitor; });
  block.visits.emplace_back(&visitor, std::move(end));
}

void BlockCache::clear() {
  Blocks unused;
  {
    const std::lock_guard lock(mutex_);
    unused.swap(free_);
    cached_ = 0;
  }
  for (const auto& [key, block] : unused) backend_.free(block.address);
}

}  // namespace halograd::internal
