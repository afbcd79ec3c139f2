// Splits the slots of one program into steps, with temporaries between them where needed.
#pragma once

#include <vector>

#include "ops/dsl/definition.h"

namespace halograd::internal {

/// The slots that each step writes. Their values are rewritten to read earlier steps' results.
/// If `all_wanted` is false, callers may ask for some slots only, so cheap ones stay apart.
std::vector<std::vector<int>> find_steps(Definition& definition, const std::vector<int>& slots,
                                         bool all_wanted);

struct Blocking {
  AxisSet axes = 0;
  Triangle triangle;
};

/// If a temporary outgrows all of the op's own tensors, as attention's scores do: the axes along
/// which the steps can run block by block. Their coordinates then count from the block's start.
Blocking split_into_blocks(Definition& definition, const std::vector<std::vector<int>>& steps);

}  // namespace halograd::internal
