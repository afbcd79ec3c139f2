// The commands `check` and `search`. Each says whether all has passed.
#pragma once

#include <ostream>

#include "cli/calls/words.h"
#include "cli/check/search.h"

namespace halograd::cli {

/// How to repeat a failure.
std::string command_with_packs(const std::string& verb, const Words& packs);
DType dtype_named(const std::string& name);

bool run_checks(const std::vector<Op>& ops, const check::CheckOptions& options, std::ostream& out);
bool run_search(const std::vector<Op>& ops, const check::SearchOptions& options, std::ostream& out);

}  // namespace halograd::cli
