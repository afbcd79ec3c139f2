// Splits the slots of one program into steps, with temporaries between them where needed.
#pragma once

#include <vector>

#include "ops/ir/definition.h"

namespace halograd::internal {

/// The slots that each step writes. Their values are rewritten to read earlier steps' results.
/// If `all_wanted` is false, callers may ask for some slots only, so cheap ones stay apart.
std::vector<std::vector<int>> find_steps(Definition& definition, const std::vector<int>& slots,
                                         bool all_wanted);

}  // namespace halograd::internal
