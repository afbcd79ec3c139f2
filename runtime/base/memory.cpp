#include "runtime/base/memory.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "halograd/runtime.h"
#include "runtime/base/errors.h"
#include "runtime/base/per_thread.h"

namespace halograd {
namespace {

/// Halide may read a little before and after a buffer that it allocated.
constexpr size_t kAlignment = 128;
constexpr size_t kHugePage = size_t{1} << 21;
constexpr size_t kClassesPerDoubling = 8;
constexpr size_t kSmallClasses = 15 * kClassesPerDoubling;  // Below 16 KiB.
constexpr size_t kLargestRequest = size_t{1} << 56;

/// Lies just before the memory that is handed out.
struct Header {
  size_t size_class;
  size_t bytes;
  Header* next_free;
  hg_allocator owner;  ///< Has a `release` unless the memory is the cache's.
};

constexpr hg_allocator kScratchOwner{nullptr, [](void* /*user*/, void* /*memory*/) {}, nullptr};

/// MADV_COLLAPSE would override this choice of the administrator's.
bool system_allows_huge_pages() {
  static const bool allows = [] {
    const int file = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    std::array<char, 64> setting{};
    const bool known = read(file, setting.data(), setting.size() - 1) > 0;
    close(file);
    return known && std::strstr(setting.data(), "[never]") == nullptr;
  }();
  return allows;
}

void* from_system(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : kAlignment, bytes) != 0)
    return nullptr;
  internal::ask_for_huge_pages(memory, bytes);
  return memory;
}

size_t padded(size_t bytes) { return (bytes / kAlignment + 3) * kAlignment; }

class Cache {
 public:
  static Cache& instance() {
    // Never destroyed, since static tensors may be released after it would be.
    static_assert(std::is_trivially_destructible_v<Cache>);
    static Cache cache;
    return cache;
  }

  Header* take(size_t size_class, size_t bytes) {
    const std::lock_guard lock(mutex_);
    // A buffer of up to four times the size is still better than one more buffer.
    // Small ones are not lent so, as they would clog the threads' caches.
    const size_t reach = size_class < kSmallClasses ? 0 : 2 * kClassesPerDoubling;
    for (size_t larger = size_class; larger <= size_class + reach; ++larger) {
      if (Header* found = remove(larger)) return in_use(found);
    }
    // Shapes that come and go must not pile up. The new buffer replaces one that it outgrew.
    for (size_t smaller = size_class; smaller > size_class - reach; --smaller) {
      if (Header* outgrown = remove(smaller - 1)) {
        std::free(outgrown);
        break;
      }
    }
    if (cached_ > 2 * peak_) clear();
    void* fresh = from_system(bytes);
    if (fresh == nullptr) {
      clear();
      fresh = from_system(bytes);
    }
    return fresh == nullptr ? nullptr : in_use(new (fresh) Header{size_class, bytes, nullptr});
  }

  void give_back(Header* header) {
    const std::lock_guard lock(mutex_);
    used_ -= header->bytes;
    cached_ += header->bytes;
    header->next_free = free_[header->size_class];
    free_[header->size_class] = header;
  }

  void set_allocator(const hg_allocator& allocator) {
    const std::lock_guard lock(mutex_);
    callers_ = allocator;
    internal::callers_allocator_is_set = allocator.allocate != nullptr;
  }

  hg_allocator callers_allocator() {
    if (!internal::callers_allocator_is_set) return {};
    const std::lock_guard lock(mutex_);
    return callers_;
  }

  void release_all() {
    const std::lock_guard lock(mutex_);
    clear();
    peak_ = used_;
  }

 private:
  Cache() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  Header* in_use(Header* header) {
    used_ += header->bytes;
    peak_ = std::max(peak_, used_);
    return header;
  }

  Header* remove(size_t size_class) {
    Header* found = free_[size_class];
    if (found == nullptr) return nullptr;
    free_[size_class] = found->next_free;
    cached_ -= found->bytes;
    return found;
  }

  void clear() {
    for (size_t size_class = 0; size_class < free_.size(); ++size_class) {
      while (Header* header = remove(size_class)) std::free(header);
    }
  }

  std::mutex mutex_;
  std::array<Header*, 64 * kClassesPerDoubling> free_{};
  hg_allocator callers_{};
  size_t used_ = 0;
  size_t peak_ = 0;
  size_t cached_ = 0;
};

/// A few small buffers of each size, which a thread reuses with no lock.
class ThreadCache {
 public:
  ThreadCache() = default;
  ThreadCache(const ThreadCache&) = delete;
  ThreadCache& operator=(const ThreadCache&) = delete;
  ~ThreadCache() { clear(); }

  Header* take(size_t size_class) {
    Header* found = size_class < free_.size() ? free_[size_class] : nullptr;
    if (found == nullptr) return nullptr;
    free_[size_class] = found->next_free;
    bytes_ -= found->bytes;
    return found;
  }

  bool keep(Header* header) {
    if (header->size_class >= free_.size() || bytes_ + header->bytes > kMostBytes) return false;
    bytes_ += header->bytes;
    header->next_free = std::exchange(free_[header->size_class], header);
    return true;
  }

  void clear() {
    for (size_t size_class = 0; size_class < free_.size(); ++size_class) {
      while (Header* header = take(size_class)) Cache::instance().give_back(header);
    }
  }

 private:
  static constexpr size_t kMostBytes = size_t{1} << 18;

  std::array<Header*, kSmallClasses> free_{};
  size_t bytes_ = 0;
};

void to_cache(Header* header) {
  auto* own = internal::per_thread<ThreadCache>();
  if (own == nullptr || !own->keep(header)) Cache::instance().give_back(header);
}

Header* from_cache(size_t bytes) {
  const size_t doubling = std::max<size_t>(std::bit_width(bytes), 11);
  const size_t step_bits = doubling - std::bit_width(kClassesPerDoubling);
  const size_t steps = ((bytes - 1) >> step_bits) + 1;
  const size_t size_class = (doubling - 1) * kClassesPerDoubling + steps;
  auto* own = internal::per_thread<ThreadCache>();
  Header* found = own == nullptr ? nullptr : own->take(size_class);
  return found != nullptr ? found : Cache::instance().take(size_class, steps << step_bits);
}

Header* from_anywhere(size_t bytes, internal::Scratch* scratch) {
  const bool has_source = scratch != nullptr && scratch->source.allocate != nullptr;
  if (scratch != nullptr && !has_source) {
    // Each block is aligned within its own share, so the total does not depend on the address.
    size_t room = bytes + kAlignment;
    const size_t start = scratch->requested.fetch_add(room);
    if (start + room <= scratch->capacity) {
      void* share = scratch->memory + start;
      return new (std::align(kAlignment, bytes, share, room)) Header{.owner = kScratchOwner};
    }
  }
  const hg_allocator callers = has_source ? scratch->source : Cache::instance().callers_allocator();
  if (callers.allocate == nullptr) return from_cache(bytes);
  void* memory = callers.allocate(callers.user, bytes, kAlignment);
  return memory == nullptr ? nullptr : new (memory) Header{.owner = callers};
}

}  // namespace

internal::Scratch*& internal::active_scratch() {
  thread_local Scratch* scratch = nullptr;
  return scratch;
}

void* internal::allocate(size_t bytes, Scratch* scratch) noexcept {
  if (bytes > kLargestRequest) return nullptr;
  if (const ExactAllocator* exact = exact_allocator) return exact->allocate(bytes);
  Header* header = from_anywhere(padded(bytes), scratch);
  return header == nullptr ? nullptr : reinterpret_cast<char*>(header) + kAlignment;
}

internal::OwnedMemory internal::allocate_owned(size_t bytes) noexcept {
  return OwnedMemory(bytes > kLargestRequest ? nullptr
                                             : static_cast<char*>(from_system(padded(bytes))));
}

void* internal::allocate_in(OwnedMemory& owner, size_t bytes) noexcept {
  if (owner == nullptr) {
    owner = allocate_owned(bytes);
    if (owner == nullptr) return nullptr;
    new (owner.get()) Header{.owner = kScratchOwner};
  }
  return owner.get() + kAlignment;
}

void* internal::allocate_or_refuse(std::string_view op, std::string_view what, size_t bytes) {
  if (void* memory = allocate(bytes)) return memory;
  fail(op, what, "there is no memory for " + std::to_string(bytes) + " bytes",
       ErrorKind::OutOfMemory);
}

void internal::release(void* memory) noexcept {
  if (memory == nullptr) return;
  if (const ExactAllocator* exact = exact_allocator; exact != nullptr && exact->release(memory))
    return;
  auto* header = reinterpret_cast<Header*>(static_cast<char*>(memory) - kAlignment);
  if (header->owner.release == nullptr) return to_cache(header);
  header->owner.release(header->owner.user, header);
}

void internal::ask_for_huge_pages(void* memory, size_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which Linux has from 6.1.
  if (std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  bytes = bytes / kHugePage * kHugePage;
  // The advice alone does nothing for memory that malloc has used before, in small pages.
  if (madvise(memory, bytes, MADV_HUGEPAGE) == 0 && system_allows_huge_pages())
    madvise(memory, bytes, kCollapse);
}

void internal::set_allocator(const hg_allocator* allocator) {
  Cache::instance().set_allocator(allocator == nullptr ? hg_allocator{} : *allocator);
}

void internal::release_cached_buffers() {
  if (auto* own = per_thread<ThreadCache>()) own->clear();
  Cache::instance().release_all();
#ifdef __GLIBC__
  // By itself it returns only the end of its heap, so that one live block holds all below it.
  malloc_trim(0);
#endif
}

}  // namespace halograd
