// The search for one row of a table.
#pragma once

#include "cli/tuner/pack_build.h"
#include "cli/tuner/progress.h"

namespace halograd::tuner {

struct Session {
  const PackBuild& build;
  Paths tables;                 ///< All that count, in the build's order.
  std::filesystem::path table;  ///< The one of them that takes the results.
  bool cold = false;            ///< Then no earlier result is tried.
  std::filesystem::path scratch;
  Progress& progress;
  bool has_written = false;
};

/// Writes the row each time that a candidate has won twice.
void tune_row(const Subject& subject, double seconds, Session& session);

}  // namespace halograd::tuner
