// The plan of a whole pass over a request: the forward one, the VJP or the JVP.
#pragma once

#include "runtime/call/request.h"
#include "runtime/plan/frame.h"

namespace halograd::internal {

enum class Pass : uint8_t { Forward, ForwardInto, Vjp, Jvp };

/// What a plan depends on beside the request.
struct PlanKey {
  explicit PlanKey(Pass kind) : pass(kind) {}

  void add(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) extras.push_back(tensor.defined() ? &tensor : nullptr);
  }

  Pass pass;
  /// Further tensors, such as destinations and cotangents. Null for one that is absent.
  InlineVector<const Tensor*, 8> extras;
  Flags flags;
};

/// Its buffers are the request's numbers and tensors, the key's extras, and its new results.
class CallPlan : public Plan {
 public:
  CallPlan(const BoundCall& call, size_t tensors, const PlanKey& key, size_t results);

  [[nodiscard]] bool is_for(const PlanKey& key) const;

  static Address number(size_t index) {
    return {kNumbersBuffer, static_cast<int64_t>(index * sizeof(Number))};
  }
  static Address argument(size_t index) { return {1 + static_cast<int>(index)}; }
  /// Undefined if it is absent.
  [[nodiscard]] Operand extra(size_t index) const;

  /// A frame whose reads are checked for data before each run.
  Frame frame(const Binding& entry, const OperandArguments& arguments);
  void needs_data(const std::string& name, const Operand& operand, const char* complaint);
  /// Has each run allocate the result.
  Operand new_result(size_t index, SharedLayout layout);
  /// Makes the result a view of an extra.
  void alias_result(size_t index, const Operand& operand) { results_[index] = operand; }
  [[nodiscard]] bool has_result(size_t index) const { return results_[index].defined(); }

  void make_results(const Device& device, const PlanKey& key, std::span<Tensor> results) const;
  void run(const Request& request, const PlanKey& key, std::span<const Tensor> results) const;

 private:
  struct Need {
    int buffer;
    const std::string* name;
    const char* complaint;
  };

  [[gnu::noinline]] void run_in_scope(const Request& request, const PlanKey& key,
                                      std::span<char*> buffers) const;

  const BoundCall& call_;
  Pass pass_;
  int first_extra_;
  int first_result_;
  std::vector<SharedLayout> extras_;
  std::vector<uint8_t> flags_;
  std::vector<Need> needs_;
  std::vector<Operand> results_;
};

}  // namespace halograd::internal
