// Prefetches that stand inside an expression. Halide's own come all at once, before a loop's body.
#pragma once

#include <vector>

#include "Halide.h"

namespace halograd::internal {

/// Where an element lies in memory, as a 64-bit integer. It may lie outside the buffer.
Halide::Expr address_in(const Halide::Parameter& buffer, const std::vector<Halide::Expr>& position,
                        const Halide::Expr& element_bytes = {});

/// `value`. In a vector, the first lane's address counts.
Halide::Expr after_prefetch(const Halide::Expr& address, const Halide::Expr& value);

}  // namespace halograd::internal
