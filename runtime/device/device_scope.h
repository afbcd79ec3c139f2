// One op's use of a device: its context is current, and its work goes to this thread's stream.
#pragma once

#include "runtime/device/block_cache.h"
#include "runtime/device/devices.h"
#include "runtime/device/front_end.h"
#include "runtime/device/verdicts.h"

namespace halograd::internal {

/// What the runtime keeps for a stream.
struct Stream {
  void* handle = nullptr;
  char* zeros = nullptr;
  Verdicts verdicts;
};

struct DeviceContext;

class DeviceScope {
 public:
  /// `op` and `argument` are for messages. The device must not be the CPU.
  DeviceScope(std::string_view op, Device device, std::string_view argument = "device");
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  /// This thread's.
  static DeviceScope& innermost();

  [[nodiscard]] Backend& backend() const { return backend_; }

  /// For work that a replay of a graph would get wrong. `why` follows "cannot be captured".
  void refuse_if_captured(std::string_view argument, const char* why) const;
  /// Tells the front end, if any, that `result` is a sum whose order varies.
  void alert_unordered_sum(std::string_view result) const;

  /// A whole number of words. `what` is the op's argument in the message if there is no memory.
  SharedBlock allocate(std::string_view what, size_t bytes);
  /// It lasts until it is released, or the scope ends.
  char* allocate_scratch(size_t bytes);
  void release_scratch(const void* memory) noexcept;
  /// Keeps a block that another stream has allocated from reuse until this scope's work is done.
  void uses(const SharedBlock& block);
  /// The middle of a few zeros.
  char* zeros();

  void launch(const hg_launch& grid) { backend_.launch(stream_.handle, grid); }
  /// These two round `bytes` up to a whole number of words.
  void fill(void* to, uint32_t word, size_t bytes);
  void put(void* to, uint64_t bits, size_t bytes);
  void copy_within(void* to, const void* from, size_t bytes);
  /// These two wait for the stream. The second then throws for a bad index that it has met.
  void copy_to_device(void* to, const void* from, size_t bytes);
  void copy_to_host(void* to, const void* from, size_t bytes);

  void add_verdict(const void* code, std::shared_ptr<const Complaint> complaint);
  /// Instead of that, for a front end. `holds` is scratch, and tells if the code is not positive.
  void assert_verdict(const void* code, const void* holds, const Complaint& complaint);
  void synchronize();
  void release_cached_memory();

  /// It comes first, so that a failure to start the driver can name the op too.
  struct Entry {
    Entry(DeviceScope* own, std::string_view op_name, Device on, std::string_view argument_name);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    DeviceScope* scope;
    std::string_view op;
    Device device;
    std::string_view argument;
    const Entry* outer;
    bool pushed_context = false;
  };

 private:
  friend void give_up_cached_blocks();

  [[nodiscard]] const CudaFrontEnd* front_end() const;
  [[nodiscard]] bool is_captured() const { return backend_.is_captured(stream_.handle); }
  void refuse_wait_if_captured() const;

  Entry entry_;
  Backend& backend_;
  DeviceContext& context_;
  Stream& stream_;
  std::vector<SharedBlock> scratch_;
  std::vector<SharedBlock> visited_;
};

}  // namespace halograd::internal
