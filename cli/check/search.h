// Random calls, valid and not, between guard pages. docs/checks.md describes them.
#pragma once

#include <ostream>

#include "cli/check/check.h"
#include "halograd/op.h"

namespace halograd::check {

struct SearchOptions {
  uint64_t seed = kDefaultSeed;
  uint64_t calls = 10'000;
  uint64_t minutes = 0;                     ///< 0 for no limit.
  uint64_t first_round = 0;                 ///< Each round draws one sample for each op.
  bool large = false;                       ///< Only sizes that span several blocks and tasks.
  std::string command = "halograd search";  ///< Starts the line that repeats a failure.
};

struct SearchTotals {
  uint64_t valid = 0;  ///< A call and its derivatives count as one.
  uint64_t invalid = 0;
  uint64_t failed = 0;
};

/// Makes the calls in a child process, so that a crash is reported like any other failure. An op
/// that has failed three times is left out from then on.
SearchTotals search(const std::vector<Op>& ops, const SearchOptions& options,
                    std::ostream& failures);

}  // namespace halograd::check
