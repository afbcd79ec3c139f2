// Finds the kernels that some calls run, and groups them by the rows that would tune them.
#pragma once

#include <set>

#include "cli/calls/call_data.h"
#include "ops/ir/shape_class.h"
#include "schedules/tuning/table.h"

namespace halograd::tuner {

/// How far a row reaches beyond the pass and the class of shapes that were measured.
struct Scope {
  bool any_op = false;
  bool any_shape = false;
};

/// What one row is searched for.
struct Subject {
  internal::TuningKey key;  ///< Without its machine.
  Device device;
  internal::Arithmetic arithmetic = internal::Arithmetic::F32;
  internal::ShapeClass shapes = internal::ShapeClass::Any;
  std::map<std::string, std::set<size_t>> kernels;  ///< Their numbers, by op.
  std::set<std::pair<const CallSpec*, Pass>> runs;  ///< Those that reach the kernels.
  double seconds = 0;                               ///< In the kernels, for all calls.

  [[nodiscard]] std::string name() const;
};

/// The slowest first. They point into `calls`. A device is used only in a child process: its driver
/// would not work in any that this one started afterwards.
std::vector<Subject> find_subjects(const std::vector<CallSpec>& calls, Scope scope,
                                   Device device = {});

}  // namespace halograd::tuner
