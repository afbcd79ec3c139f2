// The driver's functions for memory and copies.
#include <algorithm>
#include <cstring>

#include "tests/gpu/driver_double/state.h"

namespace driver_double {

Address Memory::allocate(Context& context, size_t bytes) {
  constexpr size_t kCapacity = size_t{80} << 30U;
  constexpr Address kGap = Address{1} << 37U;
  constexpr Address kPromisedAlignment = 256;
  require(bytes > 0, kInvalidValue, "an allocation cannot be empty");
  require(bytes <= kCapacity - used[context.device], halograd::internal::cuda::kOutOfMemory,
          "out of memory");
  used[context.device] += bytes;
  next_ += kGap;
  allocations_[next_ + kPromisedAlignment] = {&context, bytes};
  return next_ + kPromisedAlignment;
}

void Memory::free(Address address) {
  const auto found = allocations_.find(address);
  require(found != allocations_.end(), kInvalidValue, "no allocation starts at this address");
  found->second.context->finish_work();
  used[found->second.context->device] -= found->second.size;
  allocations_.erase(found);
}

void Memory::free_all(const Context& context) {
  std::erase_if(allocations_, [&](const auto& entry) {
    if (entry.second.context == &context) used[context.device] -= entry.second.size;
    return entry.second.context == &context;
  });
}

std::map<Address, Memory::Allocation>::iterator Memory::find(Address address) {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin()) return allocations_.end();
  --found;
  return address - found->first < found->second.size ? found : allocations_.end();
}

void Memory::require_range(Address address, size_t bytes) {
  const auto found = find(address);
  require(found != allocations_.end() && bytes <= found->first + found->second.size - address,
          kInvalidValue, "the range does not lie within an allocation");
}

uint8_t* Memory::bytes_at(Address address) {
  require_range(address, 1);
  auto& [start, allocation] = *find(address);
  allocation.bytes.resize(allocation.size, 0xFF);
  return &allocation.bytes[address - start];
}

ptx::Region Memory::region_of(Address address, const Context& context) {
  const auto found = find(address);
  if (found == allocations_.end() || found->second.context != &context) return {};
  return {found->first, {bytes_at(found->first), found->second.size}};
}

}  // namespace driver_double

namespace halograd::internal::cuda {

using namespace driver_double;

namespace {

bool is_pinned(const void* memory) {
  return std::ranges::any_of(state().pinned, [&](const std::vector<uint8_t>& block) {
    return reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(block.data()) <
           block.size();
  });
}

/// Without execution, small copies still happen: the runtime reads its verdicts through them.
Stream& enqueue(Handle stream, std::initializer_list<Address> ranges, size_t bytes,
                std::function<void()> work) {
  constexpr size_t kSmall = 1 << 20;
  Stream& own = stream_of(stream);
  if (bytes == 0) return own;
  for (const Address start : ranges) state().memory.require_range(start, bytes);
  if (state().executes || bytes <= kSmall) own.add(std::move(work));
  return own;
}

uint8_t* at(Address address) { return state().memory.bytes_at(address); }

}  // namespace

extern "C" {

Result cuMemAlloc_v2(Address* memory, size_t bytes) {
  return enter({.function = "cuMemAlloc_v2", .bytes = bytes}, [&] {
    require_no_capture();
    *memory = state().memory.allocate(current_context(), bytes);
  });
}

Result cuMemFree_v2(Address memory) {
  return enter({"cuMemFree_v2"}, [&] {
    require_no_capture();
    state().memory.free(memory);
  });
}

Result cuMemAllocHost_v2(void** memory, size_t bytes) {
  return enter({.function = "cuMemAllocHost_v2", .bytes = bytes}, [&] {
    current_context();
    require_no_capture();
    *memory = state().pinned.emplace_back(bytes, 0xFF).data();
  });
}

Result cuMemsetD32Async(Address to, unsigned word, size_t count, Handle stream) {
  const size_t bytes = count * sizeof(word);
  return enter({"cuMemsetD32Async", nullptr, stream, bytes}, [&] {
    require(to % sizeof(word) == 0, kInvalidValue, "the address is misaligned");
    enqueue(stream, {to}, bytes,
            [=] { std::fill_n(reinterpret_cast<unsigned*>(at(to)), count, word); });
  });
}

/// Pageable memory is read at once, and pinned memory only when the copy's turn comes.
Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream) {
  return enter({"cuMemcpyHtoDAsync_v2", nullptr, stream, bytes}, [&] {
    if (is_pinned(from)) {
      enqueue(stream, {to}, bytes, [=] { std::memcpy(at(to), from, bytes); });
    } else {
      enqueue(stream, {to}, bytes,
              [to, staged = std::string(static_cast<const char*>(from), bytes)] {
                std::ranges::copy(staged, at(to));
              });
    }
  });
}

/// A copy to pageable memory has ended when the call returns.
Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream) {
  return enter({"cuMemcpyDtoHAsync_v2", nullptr, stream, bytes}, [&] {
    if (!is_pinned(to)) stream_of(stream).require_not_captured();
    Stream& own = enqueue(stream, {from}, bytes, [=] { std::memcpy(to, at(from), bytes); });
    if (!is_pinned(to)) own.run_until(own.end());
    own.context->require_no_fault();
  });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Handle stream) {
  return enter({"cuMemcpyDtoDAsync_v2", nullptr, stream, bytes}, [&] {
    require(std::max(to, from) - std::min(to, from) >= bytes, kInvalidValue, "the ranges overlap");
    enqueue(stream, {to, from}, bytes, [=] { std::memcpy(at(to), at(from), bytes); });
  });
}

}  // extern "C"
}  // namespace halograd::internal::cuda
