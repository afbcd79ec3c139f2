// Orders a program so that it holds the values of one block at a time.
#pragma once

#include "runtime/program/tracer.h"

namespace halograd::internal {

/// The calls that `trace.results` need. A block's calls stand just before the call outside that
/// reads them, and stand again if another block has run in between.
Trace in_block_order(Tracer tracer);

/// For each call, the values that no later call and no result reads.
std::vector<Values> released_by_call(const Trace& trace);

}  // namespace halograd::internal
