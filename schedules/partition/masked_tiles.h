// Proves that the terms which a condition on positions masks can be left out.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

/// For a phase that writes `written`, in this order. Its row is kNone if there is none.
Mask find_mask(const Definition& definition, const std::vector<int>& written,
               const std::set<int>& streamed, AxisSet blocked);

}  // namespace halograd::internal
