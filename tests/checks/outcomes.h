#pragma once

#include <set>
#include <string>

#include "cli/check/check.h"

/// The checks that an op fails.
struct Failures {
  explicit Failures(const halograd::internal::LoadedOp& op,
                    const halograd::check::CheckOptions& options = {}) {
    for (const halograd::check::Outcome& outcome : halograd::check::check_op(op, options)) {
      ++total;
      if (!outcome.failure.empty()) checks.insert(outcome.check);
      text += outcome.failure;
    }
  }
  explicit Failures(const char* name) : Failures(halograd::internal::find_op(name)) {}

  int total = 0;
  std::set<std::string> checks;
  std::string text;
};
