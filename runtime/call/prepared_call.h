// A bound call with its plans. Each thread keeps those of its latest calls.
#pragma once

#include <any>

#include "runtime/call/call_plan.h"

namespace halograd::internal {

class PreparedCall {
 public:
  /// Where one of the request's tensors belongs.
  struct Place {
    size_t parameter;
    size_t entry;
    int slot;  ///< kNone for a tensor that is read as a number.
    bool differentiable;
    bool read;     ///< By the forward program.
    bool written;  ///< It is a state that the call updates.
  };

  explicit PreparedCall(const Request& request);

  /// Whether the request differs from this call in addresses and values at most.
  [[nodiscard]] bool has_layout_of(const Request& request) const;
  [[nodiscard]] bool has_values_of(const Request& request) const;
  /// Whether this call can take other values, as it cannot if they have decided on a size.
  [[nodiscard]] bool takes_other_values() const;
  void take_values_of(const Request& request);

  /// The plan for `key`. If it is new, `fill` is given it and the request's operands.
  template <class Fill>
  std::shared_ptr<CallPlan> plan(const PlanKey& key, size_t results, Fill fill) {
    std::shared_ptr<CallPlan> found = find_plan(key);
    if (found != nullptr) return found;
    found = std::make_shared<CallPlan>(call, layouts_.size(), key, results);
    try {
      fill(*found, operands());
    } catch (const std::overflow_error&) {
      refuse_overflow(call.op);
    }
    keep_plan(found);
    return found;
  }

  /// What `make` gave when it was first asked for this type and key. Values must not bear on it.
  template <class Make>
  auto remembered(uint64_t key, Make make) {
    using Fact = std::shared_ptr<const decltype(make())>;
    for (const auto& [known, fact] : facts_) {
      const Fact* found = known == key ? std::any_cast<Fact>(&fact) : nullptr;
      if (found != nullptr) return *found;
    }
    Fact made = std::make_shared<const decltype(make())>(make());
    if (facts_.size() == kMostPlans) facts_.erase(facts_.begin());
    facts_.emplace_back(key, made);
    return made;
  }

  /// The arguments, on the buffers of a CallPlan.
  [[nodiscard]] OperandArguments operands() const;

  BoundCall call;
  std::vector<Place> places;
  bool writes_states = false;
  bool has_derivative = false;

 private:
  static constexpr size_t kMostPlans = 8;

  struct KeptPlan {
    std::shared_ptr<CallPlan> plan;
    bool stale;  ///< Its scalars are those of earlier values.
  };

  std::shared_ptr<CallPlan> find_plan(const PlanKey& key);
  void keep_plan(std::shared_ptr<CallPlan> plan);

  uint64_t serial_;
  std::vector<Request::Share> shares_;
  std::vector<Number> numbers_;
  std::vector<uint8_t> is_value_;  ///< For each number.
  bool refused_ = false;           ///< The last values were, and `call` still holds them.
  std::vector<SharedLayout> layouts_;
  std::vector<KeptPlan> plans_;
  std::vector<std::pair<uint64_t, std::any>> facts_;
};

/// Checks the request, unless this thread has lately checked an equal one. The result is for this
/// thread alone.
std::shared_ptr<PreparedCall> prepare(const Request& request);

/// Drops this thread's prepared calls.
void forget_prepared_calls();

}  // namespace halograd::internal
