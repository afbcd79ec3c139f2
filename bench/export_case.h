#pragma once

#include <filesystem>

#include "workloads.h"

namespace bench {

/// Writes case.json, and a file for each tensor: the inputs, and what halograd makes of them.
void export_case(const Job& job, Bound bound, const std::filesystem::path& directory);

}  // namespace bench
