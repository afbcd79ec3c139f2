// The plan of one call of a program. It holds no addresses, so equal layers share it.
#pragma once

#include <optional>

#include "runtime/compiled/program_code.h"
#include "runtime/plan/plan.h"

namespace halograd::internal {

/// A program's views and formulas at one set of sizes.
struct SizedViews {
  SizedViews(const ProgramCode& code, std::span<const int64_t> symbols);

  [[nodiscard]] int64_t integer(int formula) const;

  std::vector<double> values;
  std::vector<Operand> operands;  ///< In the program's buffers.
};

class PlannedCall {
 public:
  /// `op` is null for a copy. The plan's buffers are views_of(code).
  PlannedCall(const LoadedOp* op, const CallCode& code, const SizedViews& sized);

  /// All that the plan depends on.
  static std::vector<int64_t> key(const CallCode& code, const SizedViews& sized);

  [[nodiscard]] const Plan& plan() const { return plan_; }

 private:
  std::optional<BoundCall> call_;
  Plan plan_;
};

}  // namespace halograd::internal
