#include "runtime/device/device_scope.h"

#include <algorithm>
#include <atomic>

#include "runtime/base/errors.h"
#include "runtime/device/assertions.h"
#include "runtime/device/cuda_driver.h"

namespace halograd::internal {

/// What the runtime keeps for a backend.
struct DeviceContext {
  DeviceContext(Backend& backend, Device own) : device(own), cache(backend) {}

  Stream& stream(void* handle) {
    const bool is_per_thread = reinterpret_cast<uintptr_t>(handle) == cuda::kPerThreadStream;
    // A thread's id may be given out again while its stream is still at work.
    static std::atomic<uint64_t> threads{0};
    thread_local const uint64_t thread = ++threads;
    const std::lock_guard lock(mutex);
    const auto [found, is_new] = streams.try_emplace({handle, is_per_thread ? thread : 0});
    if (is_new) found->second.handle = handle;
    return found->second;
  }

  const Device device;
  BlockCache cache;
  std::mutex mutex;
  std::map<std::pair<void*, uint64_t>, Stream> streams;
};

namespace {

constexpr size_t kWord = sizeof(uint32_t);

thread_local const DeviceScope::Entry* innermost_entry = nullptr;
std::atomic<const CudaFrontEnd*> front_end_of_cuda{nullptr};

struct DeviceContexts {
  std::mutex mutex;
  std::map<const Backend*, DeviceContext> all;
};

/// Never destroyed, since static tensors may be released after it would be.
DeviceContexts& device_contexts() {
  static DeviceContexts& contexts = *new DeviceContexts;
  return contexts;
}

std::atomic<pid_t> first_process_on_device{0};

DeviceContext& context_of(Backend& backend, Device device) {
  DeviceContexts& contexts = device_contexts();
  const std::lock_guard lock(contexts.mutex);
  const auto [found, is_new] = contexts.all.try_emplace(&backend, backend, device);
  if (is_new && first_process_on_device == 0) first_process_on_device = getpid();
  return found->second;
}

Backend& enter(DeviceScope::Entry& entry) {
  check_device(entry.op, entry.device);
  return entry.device.kind == Device::Kind::Cuda
             ? enter_cuda(entry.device.index, entry.pushed_context)
             : opencl_backend(entry.device.index);
}

SharedBlock from_front_end(const CudaFrontEnd& allocator, size_t bytes, int index, void* stream) {
  struct Loan : DeviceBlock {
    ~Loan() {
      if (address != nullptr) release(address);
    }
    void (*release)(void*) = nullptr;
  };
  const auto loan = std::make_shared<Loan>();
  loan->release = allocator.release;
  loan->address = static_cast<char*>(allocator.allocate(bytes, index, stream));
  return loan->address == nullptr ? nullptr : loan;
}

}  // namespace

void fail_on_device(const std::string& why, ErrorKind kind) {
  const DeviceScope::Entry& entry = *innermost_entry;
  fail(entry.op, entry.argument, entry.device.name() + " " + why, kind);
}

void check_device_exists(int index, int count) {
  if (index < count) return;
  fail_on_device("does not exist: the driver has " + std::to_string(count) +
                     (count == 1 ? " device" : " devices"),
                 ErrorKind::Unsupported);
}

void check_limit(const char* what, int64_t needed, int64_t most) {
  if (needed >= 0 && needed <= most) return;
  fail_on_device("allows " + std::to_string(most) + " " + what + ", but a kernel needs " +
                     std::to_string(needed),
                 ErrorKind::Unsupported);
}

void give_up_cached_blocks() { DeviceScope::innermost().context_.cache.clear(); }

void* allocate_for_good(size_t bytes) {
  Backend& backend = DeviceScope::innermost().backend();
  if (void* memory = backend.allocate(bytes)) return memory;
  give_up_cached_blocks();
  if (void* memory = backend.allocate(bytes)) return memory;
  fail_on_device("has no memory left", ErrorKind::OutOfMemory);
}

void set_cuda_front_end(const CudaFrontEnd& front_end) { front_end_of_cuda = &front_end; }

const CudaFrontEnd* cuda_front_end() { return front_end_of_cuda; }

void release_cached_device_memory() {
  if (first_process_on_device != getpid()) return;
  std::vector<Device> devices;
  {
    const std::lock_guard lock(device_contexts().mutex);
    for (const auto& [backend, context] : device_contexts().all) devices.push_back(context.device);
  }
  // Only the context that a call would use now is known to exist still.
  for (const Device device : devices)
    DeviceScope("release_cached_memory", device).release_cached_memory();
}

DeviceScope::Entry::Entry(DeviceScope* own, std::string_view op_name, Device on,
                          std::string_view argument_name)
    : scope(own), op(op_name), device(on), argument(argument_name), outer(innermost_entry) {
  innermost_entry = this;
}

DeviceScope::Entry::~Entry() {
  if (pushed_context) leave_cuda();
  innermost_entry = outer;
}

DeviceScope::DeviceScope(std::string_view op, Device device, std::string_view argument)
    : entry_(this, op, device, argument),
      backend_(enter(entry_)),
      context_(context_of(backend_, device)),
      stream_(
          context_.stream(device.kind == Device::Kind::Cuda ? stream_of(op, device) : nullptr)) {}

DeviceScope::~DeviceScope() {
  if (visited_.empty()) return;
  try {
    const Event end = backend_.record(stream_.handle);
    for (const SharedBlock& block : visited_) block->cache->note_visit(*block, stream_, end);
  } catch (const std::exception&) {
    try {
      backend_.wait_for_stream(stream_.handle);
    } catch (const std::exception&) {
      return;  // The context is broken, and its next use says so.
    }
  }
}

DeviceScope& DeviceScope::innermost() { return *innermost_entry->scope; }

const CudaFrontEnd* DeviceScope::front_end() const {
  return entry_.device.kind == Device::Kind::Cuda ? cuda_front_end() : nullptr;
}

void DeviceScope::refuse_if_captured(std::string_view argument, const char* why) const {
  if (!is_captured()) return;
  fail(entry_.op, argument, std::string("cannot be captured in a CUDA graph, since ") + why,
       ErrorKind::Unsupported);
}

void DeviceScope::refuse_wait_if_captured() const {
  refuse_if_captured(entry_.argument, "the host would have to wait for the device");
}

void DeviceScope::alert_unordered_sum(std::string_view result) const {
  if (front_end() == nullptr) return;
  front_end()->alert_not_deterministic(std::string(entry_.op) + ": " + std::string(result) +
                                       ": is summed by atomic additions");
}

SharedBlock DeviceScope::allocate(std::string_view what, size_t bytes) {
  const size_t whole = std::max((bytes + kWord - 1) / kWord * kWord, kWord);
  const CudaFrontEnd* owner = front_end();
  if (owner == nullptr) refuse_if_captured(what, "its memory would be reused under the graph");
  SharedBlock block;
  if (bytes <= size_t{1} << 60) {
    block = owner == nullptr ? context_.cache.take(stream_, whole)
                             : from_front_end(*owner, whole, entry_.device.index, stream_.handle);
  }
  if (block != nullptr) return block;
  fail(entry_.op, what,
       "there is no memory for " + std::to_string(bytes) + " bytes on " + entry_.device.name(),
       ErrorKind::OutOfMemory);
}

char* DeviceScope::allocate_scratch(size_t bytes) {
  return scratch_.emplace_back(allocate("its scratch space", bytes))->address;
}

void DeviceScope::release_scratch(const void* memory) noexcept {
  std::erase_if(scratch_, [&](const SharedBlock& block) { return block->address == memory; });
}

void DeviceScope::uses(const SharedBlock& block) {
  // No other work may wait for a captured event. Whoever replays a graph keeps its tensors alive.
  if (block != nullptr && block->cache != nullptr && block->home != &stream_ && !is_captured())
    visited_.push_back(block);
}

char* DeviceScope::zeros() {
  constexpr size_t kBytes = 512;
  const auto cleared = [&](void* memory) {
    fill(memory, 0, kBytes);
    return static_cast<char*>(memory) + kBytes / 2;
  };
  std::unique_lock lock(context_.mutex);
  if (stream_.zeros != nullptr) return stream_.zeros;
  if (!is_captured()) return stream_.zeros = cleared(allocate_for_good(kBytes));
  lock.unlock();
  // Only a replay would clear them, so no other call may share them.
  return cleared(allocate_scratch(kBytes));
}

void DeviceScope::fill(void* to, uint32_t word, size_t bytes) {
  backend_.fill(stream_.handle, to, word, (bytes + kWord - 1) / kWord);
}

void DeviceScope::put(void* to, uint64_t bits, size_t bytes) {
  const auto low = static_cast<uint32_t>(bits);
  const auto high = static_cast<uint32_t>(bits >> 32);
  if (bytes <= kWord || low == high) return fill(to, low, bytes);
  fill(to, low, kWord);
  fill(static_cast<char*>(to) + kWord, high, kWord);
}

void DeviceScope::copy_within(void* to, const void* from, size_t bytes) {
  backend_.copy(stream_.handle, Backend::Direction::Within, to, from, bytes);
}

void DeviceScope::copy_to_device(void* to, const void* from, size_t bytes) {
  refuse_wait_if_captured();
  backend_.copy(stream_.handle, Backend::Direction::ToDevice, to, from, bytes);
  backend_.wait_for_stream(stream_.handle);
}

void DeviceScope::copy_to_host(void* to, const void* from, size_t bytes) {
  refuse_wait_if_captured();
  backend_.copy(stream_.handle, Backend::Direction::ToHost, to, from, bytes);
  backend_.wait_for_stream(stream_.handle);
  if (const std::exception_ptr failure = stream_.verdicts.take(backend_, stream_.handle, true))
    std::rethrow_exception(failure);
}

void DeviceScope::add_verdict(const void* code, std::shared_ptr<const Complaint> complaint) {
  stream_.verdicts.add(backend_, stream_.handle, code, std::move(complaint));
}

void DeviceScope::assert_verdict(const void* code, const void* holds, const Complaint& complaint) {
  backend_.copy(stream_.handle, Backend::Direction::ToHost,
                place_for_code(backend_, stream_, complaint), code, sizeof(int64_t));
  front_end()->assert_on_device(holds, complaint.text());
}

void DeviceScope::synchronize() {
  refuse_wait_if_captured();
  backend_.wait_for_all();
  std::vector<Stream*> streams;
  {
    const std::lock_guard lock(context_.mutex);
    for (auto& [key, stream] : context_.streams) streams.push_back(&stream);
  }
  std::exception_ptr first;
  for (Stream* stream : streams) {
    std::exception_ptr failure =
        stream->verdicts.take(backend_, stream_.handle, stream == &stream_);
    if (first == nullptr) first = std::move(failure);
  }
  if (first != nullptr) std::rethrow_exception(first);
}

void DeviceScope::release_cached_memory() {
  refuse_wait_if_captured();
  context_.cache.clear();
}

}  // namespace halograd::internal
