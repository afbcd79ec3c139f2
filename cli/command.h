#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace halograd::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kChecksFailed = 1;
inline constexpr int kBadUsage = 2;

/// Runs the `halograd` command on the words after its name, and gives its exit code.
int run_command(const std::vector<std::string>& words, std::ostream& out, std::ostream& errors);

}  // namespace halograd::cli
