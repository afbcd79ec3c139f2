// The objects behind the double's handles. None is ever deleted, so a stale handle is recognised.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "tests/gpu/driver_double/control.h"
#include "tests/gpu/ptx/kernel.h"

namespace driver_double {

constexpr int kDevices = 2;

/// Ends a call with `result`.
struct Refusal : std::runtime_error {
  Refusal(Result code, const std::string& why) : std::runtime_error(why), result(code) {}
  Result result;
};

inline void require(bool holds, Result result, const char* otherwise) {
  if (!holds) throw Refusal(result, otherwise);
}

struct Context;

struct Graph {
  std::vector<std::function<void()>> work;
  bool is_spoiled = false;
};

struct Stream {
  Context* context = nullptr;
  std::deque<std::function<void()>> queue;
  uint64_t started = 0;
  Graph* capture = nullptr;

  /// To the queue, or to the graph while the stream is captured.
  void add(std::function<void()> work);
  void require_not_captured();
  [[nodiscard]] uint64_t end() const { return started + queue.size(); }
  void run_until(uint64_t position);
};

struct Context {
  int device = 0;
  uint64_t id = 0;
  bool is_destroyed = false;
  std::string fault;  ///< As on a GPU, a kernel's fault spoils the context for good.
  Result fault_code = kIllegalAddress;
  Stream* default_stream = nullptr;

  void finish_work() const;
  void require_no_fault() const;
};

struct Event {
  Context* context = nullptr;
  Stream* stream = nullptr;
  uint64_t position = 0;
  bool is_captured = false;
  bool is_destroyed = false;
};

struct Module {
  Context* context = nullptr;
  std::map<std::string, ptx::Kernel> kernels;
};

struct Function {
  Context* context = nullptr;
  const ptx::Kernel* kernel = nullptr;
};

/// Objects whose addresses are their handles.
template <class T>
class Table {
 public:
  T* add(T object) {
    T* added = &objects.emplace_back(std::move(object));
    handles_.insert(added);
    return added;
  }
  T& at(Handle handle, Result otherwise = kInvalidHandle) {
    require(handles_.contains(handle), otherwise, "the handle is not of this kind, or is made up");
    return *static_cast<T*>(handle);
  }

  std::deque<T> objects;

 private:
  std::set<Handle> handles_;
};

/// Device addresses are not valid on the host, and allocations lie far apart.
class Memory {
 public:
  Address allocate(Context& context, size_t bytes);
  void free(Address address);
  void free_all(const Context& context);
  /// Refuses a range that does not lie within one allocation.
  void require_range(Address address, size_t bytes);
  /// Bytes that nothing has written are 0xFF, which makes NaNs.
  uint8_t* bytes_at(Address address);
  /// The allocation around `address`, as far as a kernel in `context` can see it.
  ptx::Region region_of(Address address, const Context& context);

  std::array<size_t, kDevices> used{};

 private:
  struct Allocation {
    const Context* context;
    size_t size;
    std::vector<uint8_t> bytes;  ///< Empty until they are used.
  };

  std::map<Address, Allocation>::iterator find(Address address);

  std::map<Address, Allocation> allocations_;
  Address next_ = Address{1} << 56U;
};

struct State {
  std::mutex mutex;
  bool is_initialized = false;
  std::array<Context*, kDevices> primary{};
  Table<Context> contexts;
  Table<Stream> streams;
  Table<Event> events;
  Table<Module> modules;
  Table<Function> functions;
  Table<Graph> graphs;
  Table<Graph> executables;
  Memory memory;
  std::deque<std::vector<uint8_t>> pinned;

  bool executes = true;
  std::optional<std::vector<Call>> recorded;
  struct {
    std::string function;
    Result error = 0;
    int spared = 0;
  } failure;
};

State& state();
std::vector<Context*>& context_stack();
Context& current_context();
/// It must belong to the current context.
Stream& stream_of(Handle handle);

/// For a call that no graph can hold. It spoils any capture, unless this thread's mode is relaxed.
void require_no_capture();

/// The frame of every driver function: locks, injects a failure, runs `body`, and records `call`.
Result enter(Call call, const std::function<void()>& body);
/// Why this thread's latest refused call was refused.
const char* latest_refusal();

}  // namespace driver_double
