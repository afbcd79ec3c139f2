// What a program knows of its calls in advance, and an op alone does not.
#pragma once

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// Has contractions pack a frozen operand once, and drops the forms that would pack the other.
void keep_frozen_operands(const Variant& variant, std::vector<KernelGraph>& forms);

/// Fixes each loop that is one whole stretch of axes with constant extents.
void fix_extents(const Definition& definition, std::vector<KernelGraph>& forms);

}  // namespace halograd::internal
