// The checks that precede an op's kernels, of indices that come from tensors.
#pragma once

#include "ops/ir/definition.h"

namespace halograd::internal {

/// Adds the check that `index` lies in [0, limit), or in [-limit, limit) if it `wraps`.
IndexCheck& check_index(Definition& definition, NodeId index, NodeId limit,
                        const std::string& argument, bool wraps);

/// Adds a check for each index that a scatter, or a gather without a fill, takes from an argument.
void add_index_checks(Definition& definition);

}  // namespace halograd::internal
