#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace halograd::tuner {

inline constexpr int kInterrupted = 130;

/// The command `tune`, for `packs` that are loaded already. Gives the exit code, or throws.
int tune(std::vector<std::string> words, const std::vector<std::string>& packs, std::ostream& out,
         std::ostream& errors);

}  // namespace halograd::tuner
