#pragma once

#include <filesystem>

#include "workloads.h"

namespace bench {

/// Prepares the case, exports it unless `directory` is empty, and prints "ready". Then each line of
/// the input asks for a turn of so many seconds. The answer is the seconds of one run, and the most
/// memory in bytes that the case has had.
void serve_turns(const Workload& workload, const std::filesystem::path& directory);

}  // namespace bench
