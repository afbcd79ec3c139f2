#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

namespace halograd::tuner {

inline constexpr int kInterrupted = 130;

/// docs/tuning.md describes them.
struct TuneOptions {
  std::vector<std::string> calls;   ///< As parse_calls() takes them.
  std::vector<std::string> shapes;  ///< Files of further calls.
  std::vector<std::string> packs;   ///< They are loaded already.
  std::string build;
  std::string table;
  std::string device = "cpu";
  uint64_t seconds = 60;
  bool any_op = false;
  bool any_shape = false;
  bool cold = false;
};

/// Gives the exit code, or throws.
int tune(const TuneOptions& options, std::ostream& out, std::ostream& errors);

}  // namespace halograd::tuner
