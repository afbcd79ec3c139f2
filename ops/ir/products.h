// Restates sums of products as the contractions that have fast kernels.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

/// Products of several factors become contractions of two at a time, and windows along more than
/// two axes slide along the last two of a copy. It leaves alone what is under a tangent rule.
NodeId with_plain_contractions(Definition& definition, NodeId root);

}  // namespace halograd::internal
