// A call's work as a flat list of instructions. It holds no addresses and no values, so it is made
// once and then run for every call with the same layouts.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/shapes/bound_call.h"
#include "runtime/tensor/tensor_layout.h"

namespace halograd::internal {

/// Bytes into one of the buffers that a plan runs on.
struct Address {
  Address operator+(int64_t bytes) const { return {buffer, offset + bytes}; }

  int buffer = kNone;
  int64_t offset = 0;
};

/// A tensor, as a plan knows it.
struct Operand {
  [[nodiscard]] bool defined() const { return layout != nullptr; }

  Address address;
  SharedLayout layout;
};

union KernelScalar {
  int64_t integer;
  double real;
};

class KeptStages;

/// What differs between the runs of a plan.
struct RunState {
  [[nodiscard]] char* at(Address address) const { return buffers[address.buffer] + address.offset; }

  char* const* buffers;
  const KernelScalar* scalars;
  KeptStages* kept = nullptr;  ///< Of a program.
};

class Instruction {
 public:
  Instruction() = default;
  Instruction(const Instruction&) = delete;
  Instruction& operator=(const Instruction&) = delete;
  virtual ~Instruction() = default;

  virtual void run(const RunState& state) const = 0;
};

using Code = std::vector<std::unique_ptr<Instruction>>;

class Plan {
 public:
  /// It runs on `given` buffers of its caller's. `op` must outlive it, and so must `owner`, the
  /// call whose values may change between runs.
  Plan(std::string_view op, size_t given, const BoundCall* owner = nullptr);
  Plan(std::string_view op, size_t given, Device::Kind device);

  [[nodiscard]] std::string_view op() const { return op_; }
  /// Unless it is the CPU, run() needs a DeviceScope around it, and there are no constants.
  [[nodiscard]] Device::Kind device() const { return device_; }
  [[nodiscard]] bool is_on_device() const { return device_ != Device::Kind::Cpu; }
  [[nodiscard]] bool is_given(Address address) const { return address.buffer < given_; }
  /// Stands in for an empty tensor, which a clamped index may still read at position 0.
  Address nothing() {
    reads_nothing_ = true;
    return {given_ + 1};
  }

  /// A kernel adds the terms of `result` in an order that varies. The name must outlive the plan.
  void note_unordered_sum(std::string_view result) { unordered_sum_ = result; }

  /// Zeros, to be written while planning.
  Address add_constant(int64_t bytes);
  /// Null unless the address is that of a constant. Valid until the next is added.
  char* constant_at(Address address);
  /// It lasts until the innermost Scope ends. Later ones then take its memory.
  Address add_temporary(int64_t elements, DType dtype);
  Operand add_temporary(SharedLayout layout);
  /// Gives its place among RunState::scalars.
  size_t add_scalar(const BoundCall& call, const Binding& entry, NodeId node);
  void add(std::unique_ptr<Instruction> instruction) { code_.push_back(std::move(instruction)); }
  [[nodiscard]] size_t length() const { return code_.size(); }
  /// Removes the instructions from `first` on, for another to run them.
  Code take_code(size_t first);

  class Scope {
   public:
    explicit Scope(Plan& plan) : plan_(plan), live_(plan.live_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { plan_.live_ = live_; }

   private:
    Plan& plan_;
    size_t live_;
  };

  /// Takes up the owner's present values.
  void renew_scalars() { evaluate_scalars(scalars_); }
  [[nodiscard]] size_t buffer_count() const { return given_ + kOwnBuffers + temporaries_.size(); }
  /// `buffers` has buffer_count() entries, and starts with the given ones. All temporaries are
  /// allocated before anything is written. `block_starts` is by axis.
  void run(std::span<char*> buffers, std::span<const int64_t> block_starts = {},
           KeptStages* kept = nullptr) const;

 private:
  static constexpr int kOwnBuffers = 2;  // The constants, and nothing().

  struct ScalarSource {
    size_t place;
    const Binding* entry;
    NodeId node;
  };

  void evaluate_scalars(std::span<KernelScalar> scalars,
                        std::span<const int64_t> block_starts = {}) const;
  [[gnu::noinline]] void run_on_device(std::span<char*> buffers, const KernelScalar* scalars) const;

  std::string_view op_;
  int given_;
  Device::Kind device_;
  bool reads_nothing_ = false;
  std::string_view unordered_sum_;
  const BoundCall* owner_ = nullptr;
  std::vector<int64_t> constants_;
  std::vector<int64_t> temporaries_;  ///< The size of each, in bytes.
  size_t live_ = 0;
  std::vector<KernelScalar> scalars_;
  std::vector<ScalarSource> sources_;
  Code code_;
};

}  // namespace halograd::internal
