// Asks Halide's autodiff about an algorithm before any kernel depends on the answer.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

bool halide_can_differentiate(const Definition& definition, const Node& tangent);

}  // namespace halograd::internal
