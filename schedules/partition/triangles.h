// Finds the terms that a causal mask removes, so that a blocked program need not compute them.
#pragma once

#include <vector>

#include "ops/ir/definition.h"

namespace halograd::internal {

/// `written` are the program's slots, in the order of its steps. Their coordinates must not count
/// from a block's start yet.
Triangle find_triangle(const Definition& definition, const std::vector<int>& written,
                       AxisSet blocked);

}  // namespace halograd::internal
