// What a tuning table may set, and what holds where it sets nothing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/ir/kernel_graph.h"
#include "schedules/tuning/knobs.h"

namespace halograd::internal {

/// What kernels are built for. The cache sizes are assumptions, unless it is the build machine.
struct Machine {
  std::string name;  ///< As in a tuning table, such as "cpu/avx512/amd/25/17".
  int vector_bytes = 16;
  int vector_registers = 16;
  int l1_bytes = 32 << 10;
  int l2_bytes = 512 << 10;
};

Knobs default_knobs(const Machine& machine, Arithmetic arithmetic);

struct Knob {
  std::string name;
  int Knobs::* member;
  std::vector<Pattern> patterns;  ///< Those whose schedules read it.
  std::vector<int> values;        ///< Ascending. A kernel must be right at each, for all shapes.
  std::vector<std::string> words = {};  ///< What a table calls the values, if not their numbers.

  [[nodiscard]] bool affects(Pattern pattern) const;
  [[nodiscard]] std::string word(size_t choice) const;
};

/// The knobs of a machine, or of a table's row for it. The CPU and the devices have none in common.
const std::vector<Knob>& knob_table(std::string_view machine);

/// What a released table could name, but no schedule has any more: "PATTERN", "KNOB" or
/// "KNOB=VALUE". Users' tables outlive releases, so a word that leaves knob_table() must come here.
const std::vector<std::string>& retired_words();

/// The rule that the knobs break together, or null.
const char* conflict_among(const Knobs& knobs);

}  // namespace halograd::internal
