// The tensors of one entry of a call, by slot, and the planning of a program over them.
#pragma once

#include <functional>
#include <vector>

#include "runtime/plan/plan.h"

namespace halograd::internal {

using OperandArguments = std::vector<ArgumentOf<Operand>>;

/// The buffer of a call's plan that holds its numbers. It is always on the host.
constexpr int kNumbersBuffer = 0;

/// A VJP checks indices too, but saves no tensor for the sake of another condition.
inline bool is_checked_again(const IndexCheck& check) { return check.limit != kNone; }

/// Plans one of the library's ops of one output as a part of another call.
void plan_library_op(Plan& plan, std::string_view name, const OperandArguments& arguments,
                     const Operand& output);

class Geometry;

class Frame {
 public:
  Frame(Plan& plan, const BoundCall& call, const Binding& entry, const OperandArguments& arguments);

  /// Gives a slot its tensor: for a joined slot, the whole, of which this entry takes its part.
  void set(int slot, const Operand& operand);
  [[nodiscard]] const Operand& get(int slot) const { return operands_[slot]; }
  /// The layout that a new tensor for the slot gets.
  [[nodiscard]] SharedLayout layout(int slot, const Sizes& shape) const;
  [[nodiscard]] Sizes full_shape(int slot) const;

  /// Plans the refusal of an index that is out of range.
  void check_indices(bool for_derivative);
  /// Plans the `wanted` slots. The `known` ones are residuals, and must have been set.
  void compute(const Steps& program, const std::vector<int>& wanted,
               const std::vector<int>& known = {});

  /// Told of each slot whose values the plan reads.
  std::function<void(const Slot&, const Operand&)> on_read;
  /// Asked for the memory of a slot that has none. If it gives none, a temporary serves.
  std::function<Operand(int slot, const SharedLayout&)> memory_for;
  /// Lets several gradients share the incoming one's memory, and repeat its elements.
  bool prefers_views = false;

 private:
  [[nodiscard]] const Slot& slot_at(int slot) const { return call_.variant->slots[slot]; }
  void prepare_read(int slot);
  void place_result(Geometry& geometry, int slot);
  [[nodiscard]] bool passes_on(const Step& step) const;
  [[nodiscard]] Operand alias_for(const Step& step, const Geometry& geometry) const;

  Plan& plan_;
  const BoundCall& call_;
  const Binding& entry_;
  std::vector<Operand> operands_;
};

}  // namespace halograd::internal
