// What halograd_add_ops and the tuner ask of a generator.
#pragma once

#include "generators/targets.h"
#include "ops/dsl/record.h"

namespace halograd::internal {

struct Options {
  Options() = default;
  Options(int argc, char** argv);

  /// This program's ops with their schedules, as far as `ops` allows.
  [[nodiscard]] std::vector<OpSource> definitions() const;

  std::string emit;  ///< ops, copies, seal, knobs, candidate, offers or ordered.
  CompileTarget target;
  std::vector<std::string> ops;  ///< All, if it is empty.
  std::string input;
  std::string output;  ///< The stem of several files.
  std::string header;  ///< Likewise.
  std::string cpp_namespace;

  // The tuner's.
  Arithmetic tuned = Arithmetic::F32;
  std::string checksum;         ///< Of the one op's definition.
  std::vector<size_t> kernels;  ///< By their numbers.
  std::string shapes;           ///< Their class.
  int widest_isa = 0;           ///< That the tuner can run.
};

}  // namespace halograd::internal
