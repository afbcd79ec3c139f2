// Fills the orders of the Python package, which keeps the results in a cache of its own.
#pragma once

#include "ops/ir/orders.h"

namespace halograd::internal {

/// Writes an Offer for op number N to the file N.offer.
void make_offers(const CompilerOrder& order);

/// Writes SYMBOL.o for each kernel, or else SYMBOL.error.
void compile_ordered(const CompilerOrder& order);

}  // namespace halograd::internal
