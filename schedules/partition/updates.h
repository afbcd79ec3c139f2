// Finds results that are an input with some elements changed, so that they cost only the changes.
#pragma once

#include <optional>

#include "ops/ir/definition.h"

namespace halograd::internal {

struct Update {
  int base;        ///< The input's slot.
  NodeId changes;  ///< Scatters of sums, or one whose fold is None: its last term stays.
};

/// Empty unless the changes take one kernel, which does not read the input.
std::optional<Update> find_update(Definition& definition, int slot);

}  // namespace halograd::internal
