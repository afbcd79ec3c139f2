// Runs steps on one block at a time, so that their temporaries stay small.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

struct Blocking {
  AxisSet axes = 0;
  Triangle triangle;
};

/// If a temporary outgrows all of the op's own tensors, as attention's scores do: the axes along
/// which the steps can run block by block. Their coordinates then count from the block's start.
Blocking split_into_blocks(Definition& definition, const std::vector<std::vector<int>>& steps);

}  // namespace halograd::internal
