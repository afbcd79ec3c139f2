#include "runtime/plan/plan.h"

#include <cmath>

#include "runtime/base/inline_vector.h"
#include "runtime/base/memory.h"
#include "runtime/device/device_scope.h"

namespace halograd::internal {
namespace {

/// Infinity stands for the end of an integer dtype's range.
int64_t saturated(const Sym& value, DType dtype) {
  if (!value.is_real() || !std::isinf(value.real())) return value.integer();
  if (dtype == DType::Bool || dtype == DType::U8) return value.real() < 0 ? 0 : UINT8_MAX;
  const int64_t highest = INT64_MAX >> (64 - 8 * element_size(dtype));
  return value.real() < 0 ? -highest - 1 : highest;
}

KernelScalar scalar_of(const BoundCall& call, const Binding& entry, NodeId node,
                       std::span<const int64_t> block_starts) {
  try {
    const Sym value = entry.scalar(node, block_starts);
    if (call.variant->nodes[node].type == ValueType::Real && is_floating(call.dtype))
      return {.real = value.real()};
    return {.integer = saturated(value, call.dtype)};
  } catch (const std::overflow_error&) {
    refuse_overflow(call.op);
  }
}

char* nothing_at_all() {
  alignas(64) static std::array<int64_t, 4 * kSplatLength> zeros{};
  return reinterpret_cast<char*>(&zeros[zeros.size() / 2]);
}

struct Temporaries {
  explicit Temporaries(char** start) : first(start), end(start) {}
  Temporaries(const Temporaries&) = delete;
  Temporaries& operator=(const Temporaries&) = delete;
  ~Temporaries() {
    while (end != first) release(*--end);
  }

  char** first;
  char** end;
};

}  // namespace

Plan::Plan(std::string_view op, size_t given, const BoundCall* owner)
    : op_(op),
      given_(static_cast<int>(given)),
      device_(owner == nullptr ? Device::Kind::Cpu : owner->op.device),
      owner_(owner) {}

Plan::Plan(std::string_view op, size_t given, Device::Kind device)
    : op_(op), given_(static_cast<int>(given)), device_(device) {}

Address Plan::add_constant(int64_t bytes) {
  const Address address{given_, std::ssize(constants_) * 8};
  constants_.resize(constants_.size() + bytes / 8 + 1);
  return address;
}

char* Plan::constant_at(Address address) {
  if (address.buffer != given_) return nullptr;
  return reinterpret_cast<char*>(constants_.data()) + address.offset;
}

Address Plan::add_temporary(int64_t elements, DType dtype) {
  if (live_ == temporaries_.size()) temporaries_.push_back(0);
  temporaries_[live_] =
      std::max(temporaries_[live_], elements * static_cast<int64_t>(element_size(dtype)));
  return {given_ + kOwnBuffers + static_cast<int>(live_++)};
}

Operand Plan::add_temporary(SharedLayout layout) {
  const Address address = add_temporary(layout->high, DType::U8);
  return {address, std::move(layout)};
}

size_t Plan::add_scalar(const BoundCall& call, const Binding& entry, NodeId node) {
  if (&call == owner_) sources_.push_back({scalars_.size(), &entry, node});
  scalars_.push_back(scalar_of(call, entry, node, {}));
  return scalars_.size() - 1;
}

Code Plan::take_code(size_t first) {
  const auto from = code_.begin() + static_cast<ptrdiff_t>(first);
  Code taken(std::make_move_iterator(from), std::make_move_iterator(code_.end()));
  code_.erase(from, code_.end());
  return taken;
}

void Plan::evaluate_scalars(std::span<KernelScalar> scalars,
                            std::span<const int64_t> block_starts) const {
  for (const auto& [place, entry, node] : sources_)
    scalars[place] = scalar_of(*owner_, *entry, node, block_starts);
}

void Plan::run(std::span<char*> buffers, std::span<const int64_t> block_starts,
               KeptStages* kept) const {
  InlineVector<KernelScalar, 32> of_block;
  if (!block_starts.empty()) {
    of_block.append(scalars_);
    evaluate_scalars(of_block, block_starts);
  }
  const KernelScalar* scalars = block_starts.empty() ? scalars_.data() : of_block.data();
  if (is_on_device()) [[unlikely]]
    return run_on_device(buffers, scalars);
  buffers[given_] = reinterpret_cast<char*>(const_cast<int64_t*>(constants_.data()));
  buffers[given_ + 1] = nothing_at_all();
  Temporaries temporaries(buffers.data() + given_ + kOwnBuffers);
  for (const int64_t bytes : temporaries_) {
    *temporaries.end = static_cast<char*>(allocate_or_refuse(op_, "its scratch space", bytes));
    ++temporaries.end;
  }

  const RunState state{buffers.data(), scalars, kept};
  for (const std::unique_ptr<Instruction>& instruction : code_) instruction->run(state);
}

void Plan::run_on_device(std::span<char*> buffers, const KernelScalar* scalars) const {
  DeviceScope& scope = DeviceScope::innermost();
  if (!unordered_sum_.empty()) scope.alert_unordered_sum(unordered_sum_);
  buffers[given_] = nullptr;
  buffers[given_ + 1] = reads_nothing_ ? scope.zeros() : nullptr;
  const std::span<char*> temporaries = buffers.subspan(given_ + kOwnBuffers, temporaries_.size());
  for (size_t index = 0; index < temporaries.size(); ++index)
    temporaries[index] = scope.allocate_scratch(temporaries_[index]);
  for (const std::unique_ptr<Instruction>& instruction : code_)
    instruction->run({buffers.data(), scalars});
  for (const char* temporary : temporaries) scope.release_scratch(temporary);
}

}  // namespace halograd::internal
