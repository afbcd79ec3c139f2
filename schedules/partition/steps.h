// Cuts the values of slots into steps, each of which is one kernel.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

struct StepOptions {
  bool all_wanted = false;  ///< No call asks for only some of the slots.
  /// Each reduction of a streamed value gets a step, so that blocks can be folded into its result.
  bool cuts_folds = false;
  std::map<NodeId, int> homes;  ///< Values that must be stored, and in which slots.
};

struct FoundSteps {
  std::vector<std::vector<int>> writes;  ///< The slots of each step. It may have added some.
  std::set<int> streamed;                ///< The temporaries that should never be stored whole.
};

FoundSteps find_steps(Definition& definition, const std::vector<int>& slots,
                      const StepOptions& options);

}  // namespace halograd::internal
